# @package _global_
# Wu et al.'s (2019) dual recipe for HalfCheetah.
defaults:
  - override /agent: brac
  - override /env: halfcheetah

agent:
  divergence: dual_kl  # a discriminator instead of a behaviour model
  value_penalty: false  # policy regularisation
  alpha: 10.0  # weight of the divergence
  actor_learning_rate: 3e-6  # far slower than the discriminator
