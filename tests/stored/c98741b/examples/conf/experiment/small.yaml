# @package _global_
agent: {hidden: [64, 64], learning_rate: 1e-3, initial_temperature: 0.1}
train: {env_steps: 4000, warmup_steps: 200}
eval: {every: 500}
