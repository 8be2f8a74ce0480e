_target_: own_ddpg.Ddpg  # any module on Python's path or in the working directory
name: own_ddpg  # label in directory names and summaries
traits:  # what validation may assume
  regime: off_policy  # it learns from replay
  actions: [continuous]  # kinds of action space it serves
  priorities: false  # it reports no td_error
batch_size: 256  # transitions in one update
gamma: 0.99  # this and the rest are the constructor's keywords
learning_rate: 1e-3  # Adam's
hidden: [256, 256]  # ReLU layers
tau: 0.005  # share of a network that moves into its target
noise: 0.1  # deviation of the noise on actions
