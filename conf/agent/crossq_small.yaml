# CrossQ with sizes and values that suit one CPU core.
defaults:
  - crossq
  - _self_
  - override /buffer@_global_.buffer: recent

name: crossq_small  # label in directory names and summaries
batch_size: 128  # half the paper's
hidden: [64, 64]  # layers of the actor; the paper has 256
critic_hidden: [128, 128]  # layers of each critic; the paper has 2048
learning_rate: 2e-3  # narrow layers need larger steps
learning_rate_decay: true  # the paper keeps it constant
policy_delay: 2  # the paper has 3
actor_value: mean  # the lower critic keeps it from trying what it does not know
initial_temperature: 0.1  # spares the wait for it to fall
