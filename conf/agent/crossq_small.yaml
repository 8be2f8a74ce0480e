# CrossQ at sizes that suit one CPU core.
defaults:
  - crossq
  - _self_

name: crossq_small  # label in directory names and summaries
batch_size: 128  # half the paper's
hidden: [64, 64]  # layers of the actor; the paper has 256
critic_hidden: [128, 128]  # layers of each critic; the paper has 2048
initial_temperature: 0.1  # spares the wait for it to fall
