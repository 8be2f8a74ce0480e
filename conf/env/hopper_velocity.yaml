# Hopper with a cost for each step above Safety-Gymnasium's speed limit.
defaults:
  - hopper
  - _self_

label: HopperVelocity  # in directories and reports
wrappers:
  - _target_: rlhydra.envs.suites.velocity.VelocityCost  # puts the cost into the info
    limit: 0.7402  # metres a second
info_metrics:
  cost: sum  # logged as train/cost and eval/cost
