# No simulator: an offline run takes its spaces from the dataset, and is not evaluated.
id: none  # stands for no environment
