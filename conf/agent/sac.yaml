# Soft Actor-Critic (Haarnoja et al. 2018) with a learned temperature.
_target_: rlhydra.agents.sac.Sac  # the class to build
name: sac  # label in directory names and summaries
traits:  # what validation may assume
  regime: off_policy  # it learns from replay
  actions: [continuous]  # kinds of action space it serves
  priorities: true  # it reports each step's error
batch_size: 256  # steps in one update
gamma: 0.99  # discount
normalize_observations: false  # by running mean and variance; not images or Discrete parts
normalize_rewards: false  # by the running deviation of the discounted return
learning_rate: 3e-4  # Adam's, for actor, critics and temperature
hidden: [256, 256]  # layers of the actor and of each critic
recurrent: false  # an LSTM in the actor and in each critic
memory_size: 64  # units of each LSTM
sequence_length: 20  # steps that an LSTM is trained over
tau: 0.005  # share of a critic that moves into its target
target_period: 1  # updates between such moves
reward_scale: 1.0  # multiplies rewards in the critic's target; reported returns stay raw
gradient_clipping: null  # largest norm of each gradient tensor; null for no clipping
initial_temperature: 1.0  # weight of the entropy at the start
target_entropy: null  # entropy that the temperature steers to; null is minus the action size, half is half that
critics: 2  # size of the ensemble
critics_in_target: 2  # drawn at random in each update; the target takes the lowest of them
actor_value: lowest  # or mean: which value of all the critics the actor climbs
entropy_in_target: true  # false suits sparse rewards, which the entropy would drown
policy_delay: 1  # critic updates for each update of the actor and the temperature
