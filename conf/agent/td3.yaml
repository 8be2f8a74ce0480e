# Twin Delayed DDPG (Fujimoto et al. 2018).
_target_: rlhydra.agents.td3.Td3  # the class to build
name: td3  # label in directory names and summaries
traits:  # what validation may assume
  regime: off_policy  # it learns from replay
  actions: [continuous]  # kinds of action space it serves
  priorities: true  # it reports each step's error
batch_size: 256  # transitions in one update
gamma: 0.99  # discount
normalize_observations: false  # by running mean and variance; not images or Discrete parts
normalize_rewards: false  # by the running deviation of the discounted return
learning_rate: 3e-4  # Adam's, for actor and critics
hidden: [256, 256]  # layers of the actor and of each critic
tau: 0.005  # share of a network that moves into its target
policy_delay: 2  # critic updates for each update of the actor and the targets
exploration_noise: 0.1  # deviation of the noise on actions, which are scaled to [-1, 1]
target_noise: 0.2  # deviation of the noise that smooths the target's action
target_noise_clip: 0.5  # largest size of that noise
gradient_clipping: null  # largest norm of each gradient tensor; null for no clipping
