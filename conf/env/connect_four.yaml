# Connect Four, a game in turns. Needs PettingZoo, which the mpe extra brings.
_target_: pettingzoo.classic.connect_four.connect_four.env  # an AECEnv
label: connect_four  # in directories and reports
