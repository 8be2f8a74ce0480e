# A residual block with LayerNorm for each width in agent.hidden.
defaults:
  - mlp
  - _self_

kind: residual  # the built-in torso
