id: CartPole-v1  # the Gymnasium id
