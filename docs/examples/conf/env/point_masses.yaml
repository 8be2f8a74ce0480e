_target_: point_masses.PointMasses
vector: true
