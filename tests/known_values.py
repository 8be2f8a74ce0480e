"""A batch and noise that both an agent and a test's own arithmetic know."""

import numpy as np
import tensorflow as tf
from support import BY_VALUES, ON_ROLLOUTS, make_batch


class KnownNoise:
    def __init__(self):
        self.state = tf.Variable(0, trainable=False)

    def normal(self, shape):
        return tf.random.stateless_normal(shape, [1, 2])

    def uniform(self, shape, low=0, high=1):
        return tf.random.stateless_uniform(shape, [3, 4], low, high)


def offline_batch():
    chosen = make_batch(0).action_step
    pairs = tuple((b.time_step.observation, b.action_step.action) for b in map(make_batch, (1, 2)))
    info = {"next_action": make_batch(3).action_step.action, "fresh": pairs}
    return make_batch(0)._replace(action_step=chosen._replace(info=info))


BATCH = offline_batch()


def forward(network, *inputs):
    kernel, bias, last_kernel, last_bias = (
        v.numpy() for v in network.trainable_variables if "dense" in v.name
    )
    outer = np.broadcast_shapes(*(x.shape[:-1] for x in inputs))
    joined = np.concatenate([np.broadcast_to(x, (*outer, x.shape[-1])) for x in inputs], -1)
    return np.maximum(joined @ kernel + bias, 0) @ last_kernel + last_bias


def values(critics, state, action):
    return np.array([forward(critic, state, action)[..., 0] for critic in critics])


def log_normal(x, mean, deviation):
    return -0.5 * ((x - mean) / deviation) ** 2 - np.log(deviation * np.sqrt(2 * np.pi))


def batch_for(name, agent):
    """One that the agent of that name can train on."""
    batch = BATCH if "brac" in name else make_batch(0, discrete=name in BY_VALUES)
    if name not in ON_ROLLOUTS:
        return batch
    info = {"log_prob": tf.fill([16], -2.0), "cost": tf.linspace(0.0, 1.0, 16)}
    return agent.preprocess_sequence(batch._replace(action_step=batch[1]._replace(info=info)))


def stock_twin(kind, twin, **keys):
    """TF-Agents' own agent, on the networks and optimisers of one of ours."""
    (first, second), (first_target, second_target) = twin.critics, twin.target_critics
    return kind(
        twin.time_step_spec,
        twin.action_spec,
        actor_network=twin.actor,
        critic_network=first,
        critic_network_2=second,
        target_critic_network=first_target,
        target_critic_network_2=second_target,
        actor_optimizer=twin.actor_optimizer,
        critic_optimizer=twin.critic_optimizer,
        gamma=twin.gamma,
        **keys,
    )
