id: Humanoid-v5  # the Gymnasium id
