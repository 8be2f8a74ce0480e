"""One loop for every agent and placement: a learner, its workers and what travels between."""
