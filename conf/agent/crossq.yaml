# CrossQ (Bhatt et al. 2024), with the paper's values.
_target_: rlhydra.agents.crossq.CrossQ  # the class to build
name: crossq  # label in directory names and summaries
traits:  # what validation may assume
  regime: off_policy  # it learns from replay
  actions: [continuous]  # kinds of action space it serves
  priorities: true  # it reports each step's error
batch_size: 256  # transitions in one update
gamma: 0.99  # discount
normalize_observations: false  # by running mean and variance; not images or Discrete parts
normalize_rewards: false  # by the running deviation of the discounted return
learning_rate: 1e-3  # Adam's, for actor, critics and temperature
learning_rate_decay: false  # of actor and critics, linearly to 0 at the end of the budget
adam_beta1: 0.5  # Adam's momentum, for actor and critics
hidden: [256, 256]  # layers of the actor
critic_hidden: [2048, 2048]  # layers of each critic; slow without a GPU
policy_delay: 3  # critic updates for each update of the actor and the temperature
actor_value: lowest  # of the critics' values, which the actor raises; or mean
renorm_warmup: 100_000  # a network's updates with plain batch normalisation, before renormalising
initial_temperature: 1.0  # weight of the entropy at the start
target_entropy: null  # entropy that the temperature steers to; null is minus the action size
