# Random network distillation (Burda et al. 2019): a bonus for observations that are still new.
_target_: rlhydra.agents.intrinsic.Rnd  # the class to build
weight: 1.0  # of the bonus, which is added to the reward
normalize: true  # divide it by the running deviation of its discounted sum
hidden: [64]  # layers of the random target; the predictor has two more
features: 64  # outputs of both
learning_rate: 1e-4  # Adam's, for the predictor
