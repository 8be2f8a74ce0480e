id: Ant-v5  # the Gymnasium id
