_target_: parking.Parking
friction: 0.1  # an argument of the class
info_metrics:
  parked: last  # logged as eval/parked: the share of episodes that end parked
