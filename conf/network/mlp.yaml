# Dense layers. Their widths are in agent.hidden.
kind: mlp  # the built-in torso: mlp or residual
activation: null  # of the torso, such as relu, tanh, elu, gelu or silu; null is the agent's own
layer_norm: null  # LayerNorm in the torso; null is off for mlp and on for residual
encoder: {}  # your own: {_target_: a function of (observation_spec, rng), argument: value}
torso: {}  # your own instead of kind: {_target_: a function of (features_spec, rng), ...}
share_encoder: false  # one encoder for actor and critics, trained by the critics (PPO: by both)
augment: {}  # of images, in updates only: none, shift, or {_target_: your class, argument: value}
image_layout: null  # channels_first or channels_last; null goes by the image's shape
actor:  # for the actor alone; null and {} follow the keys above
  observes: null  # the keys of a Dict observation that it sees, such as [camera,joints]; null is all
  kind: null  # mlp or residual
  activation: null  # as above
  layer_norm: null  # as above
  encoder: {}  # as above
  torso: {}  # as above
critic:  # likewise for the critics and value networks
  observes: null  # as above
  kind: null  # mlp or residual
  activation: null  # as above
  layer_norm: null  # as above
  encoder: {}  # as above
  torso: {}  # as above
