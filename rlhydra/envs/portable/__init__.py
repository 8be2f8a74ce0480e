"""The code that runs beside an environment, in whichever Python has it.

For `env.python` its source is sent to that interpreter. So it keeps to Python 3.9 and Gymnasium
0.29, and of other packages it imports only NumPy.
"""
