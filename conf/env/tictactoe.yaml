# Tic-tac-toe, a game in turns. Needs PettingZoo, which the mpe extra brings.
_target_: pettingzoo.classic.tictactoe.tictactoe.env  # an AECEnv
label: tictactoe  # in directories and reports
