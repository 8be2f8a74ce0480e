id: MountainCar-v0  # the Gymnasium id
