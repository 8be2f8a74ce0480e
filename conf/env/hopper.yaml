id: Hopper-v5  # the Gymnasium id
