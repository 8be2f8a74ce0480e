"""Every setting of, and patch to, TensorFlow, Reverb and Hydra."""
