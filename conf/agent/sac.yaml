# Soft Actor-Critic (Haarnoja et al. 2018) with a learned temperature.
_target_: rlhydra.agents.sac.Sac  # the class to build
name: sac  # label in directory names and summaries
traits:  # what validation may assume
  actions: [continuous]  # kinds of action space it serves
batch_size: 256  # transitions in one update
gamma: 0.99  # discount
learning_rate: 3e-4  # Adam's, for actor, critics and temperature
hidden: [256, 256]  # ReLU layers of the actor and of each critic
tau: 0.005  # share of a critic that moves into its target
target_period: 1  # updates between such moves
reward_scale: 1.0  # multiplies rewards in the critic's target; reported returns stay raw
gradient_clipping: null  # largest norm of each gradient tensor; null for no clipping
initial_temperature: 1.0  # weight of the entropy at the start
target_entropy: null  # entropy that the temperature steers to; null is minus the action size
