defaults: [sac, _self_]
_target_: soft_rewards.SoftRewards
name: soft_rewards
limit: 0.5
