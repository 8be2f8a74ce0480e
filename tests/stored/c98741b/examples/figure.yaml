runs: outputs/compare
metrics:
  - {name: eval/parked, label: Share parked, limits: [0, 1]}
  - eval/return
groups: {soft_rewards: Ours, sac: SAC}
