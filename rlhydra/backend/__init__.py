"""Every setting of, and patch to, a library, with its reason.

- `startup`: one thread for each operation, and sums in a fixed order, so that neither the number
  of cores nor timing changes a result. It turns oneDNN and a GPU's TF32 off, sets XLA's flags, and
  imports TensorFlow quietly, without pandas or dm_control. It stops a leak of some 40 bytes with
  every eager tensor, and splits the CPU into devices for replicas.
- `kernels`: chooses the kernels and the precision of matrix products and convolutions.
- `direct_call`: calls a traced function without TensorFlow's checks, which outlast a small policy.
- `numpy_call`: runs the graph of a small policy in NumPy, which is quicker still.
- `tracing`: splits convolutions for several cores, spares an update its second tracing, and keeps
  a constructor from reading a scheduled value.
- `xla`: what keeps a compiled loop of updates vectorised, and what XLA would change in one.
- `optimizers`: Adam with its variables made ahead, and Rectified Adam, which Keras lacks.
- `keras_settings`: seeds layers that were given no seed, and saves them without training graphs.
- `reverb_server`: closes Reverb's port once the learner has connected, and keeps proxies away.
- `onnx_operations`: converts the two operations of our policies that tf2onnx cannot.
- `simulators`: seeds Gymnasium's spaces at their first draw, which is quicker; chooses renderers
  that need no screen; and keeps MuJoCo's and ALE's messages off the disk and the terminal. It keeps
  `AtariVectorEnv` from clipping scores, and vector environments from rounding the values of infos.
- `robotics_patch`: lets Gymnasium-Robotics run under the MuJoCo that the other tasks use.
- `box2d_patch`: gives BipedalWalker a new world at each reset, so its episodes can be replayed.
- `hydra_patches`: reads YAML as editors save it, lets tuned values follow a file's ancestry,
  keeps a user's file in force when we add one of its name, sorts ranges correctly, and lets us
  refuse a command before Hydra has written anything.
"""
