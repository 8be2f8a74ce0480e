_target_: thermostat.Thermostat  # any module on Python's path or in the working directory
kwargs:
  hours: 24  # an argument of the class
info_metrics:
  comfortable: mean  # logged as train/comfortable and eval/comfortable
curriculum:
  draught: {range: [0.0, 1.0], at: [0, 2000, 4000]}  # 0, then 0.5, then 1
