# A ring in the learner's memory, sampled inside the update graph. Exactly reproducible.
_target_: rlhydra.buffers.uniform.UniformBuffer  # the class to build
capacity: 1_000_000  # transitions kept; the oldest leave first
n_step: 1  # rewards summed before the target bootstraps
