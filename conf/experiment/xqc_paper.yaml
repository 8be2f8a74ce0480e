# @package _global_
# XQC at the sizes of Palenicek et al. (2025), which are meant for a GPU.
defaults:
  - override /agent: xqc
  - override /tuned: none

agent:
  hidden: [256, 256, 256, 256]  # the paper's
  critic_hidden: [512, 512, 512, 512]  # the paper's
  policy_delay: 3  # the paper's
  learning_rate: 3e-4  # at the start
  tau: 0.005  # the paper's
  gamma: ${rlhydra.discount:${oc.select:env.kwargs.max_episode_steps,1000},${env.action_repeat}}  # by the time limit
  fit_returns: false  # the paper divides by the deviation alone
train:
  warmup_steps: ${rlhydra.product:5000,${env.action_repeat}}  # 5,000 actions
  updates_per_step: ${rlhydra.ratio:2,${env.action_repeat}}  # two for each action
  schedules:
    learning_rate:  # the critics' falls to a tenth
      values: ["${agent.learning_rate}", "${rlhydra.product:0.1,${agent.learning_rate}}"]  # linearly
      at: ["${train.warmup_steps}", "${train.env_steps}"]  # from the first update to the last
    actor_learning_rate:  # the authors' falls as far with each of its own updates, which are a third as many
      values: ["${agent.learning_rate}", "${rlhydra.product:0.7,${agent.learning_rate}}"]  # linearly
      at: ["${train.warmup_steps}", "${train.env_steps}"]  # likewise
