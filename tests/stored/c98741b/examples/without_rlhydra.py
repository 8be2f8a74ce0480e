import tensorflow as tf  # and nothing else

model = tf.saved_model.load("deployed")
state = model.initial_state(1)  # at the start of each episode; it has no columns without a memory
action, state = model.act(tf.constant([[1.0, 0.0, 0.0]]), state)
