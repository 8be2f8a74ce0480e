id: LunarLander-v3  # the Gymnasium id; needs the box2d extra
