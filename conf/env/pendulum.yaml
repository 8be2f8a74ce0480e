id: Pendulum-v1  # the Gymnasium id
