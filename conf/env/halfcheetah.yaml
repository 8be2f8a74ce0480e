id: HalfCheetah-v5  # the Gymnasium id
