# XQC (Palenicek et al. 2025), at sizes that suit a CPU. experiment=xqc_paper has the paper's.
_target_: rlhydra.agents.xqc.Xqc  # the class to build
name: xqc  # label in directory names and summaries
traits:  # what validation may assume
  regime: off_policy  # it learns from replay
  actions: [continuous]  # kinds of action space it serves
  priorities: true  # it reports each step's error
batch_size: 256  # transitions in one update
gamma: 0.99  # discount
normalize_observations: false  # by running mean and variance; its first batch norm does much the same
normalize_rewards: true  # by the running deviation of the discounted return; the atoms rely on it
fit_returns: ${.normalize_rewards}  # divide by more, if the largest return so far would pass value_bound
learning_rate: 6e-4  # Adam's, for actor, critics and temperature
actor_learning_rate: null  # another one for the actor and the temperature
hidden: [128, 128]  # layers of the actor
critic_hidden: [256, 256]  # layers of each critic
atoms: 101  # returns that a critic gives a probability to, evenly spaced
value_bound: 5.0  # the size of the outermost, in scaled rewards
tau: 0.01  # share of a critic that moves into its target
policy_delay: 2  # critic updates for each update of the actor and the temperature
initial_temperature: 0.01  # weight of the entropy at the start
target_entropy: half  # entropy that the temperature steers to; null is minus the action size, half is half that
