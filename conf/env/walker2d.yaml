id: Walker2d-v5  # the Gymnasium id
