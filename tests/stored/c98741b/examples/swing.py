def policy(observation):
    """Pushes MountainCar's car the way that it is already going."""
    _, velocity = observation
    return [1.0 if velocity > 0 else -1.0]
