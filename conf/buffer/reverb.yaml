# A Reverb table. Reverb's sampler takes no seed, so two runs differ.
_target_: rlhydra.buffers.reverb.ReverbBuffer  # the class to build
capacity: 1_000_000  # transitions kept; the oldest leave first
n_step: 1  # rewards summed before the target bootstraps
