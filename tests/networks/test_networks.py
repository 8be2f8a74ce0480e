import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from shortcuts import agent_for, buffer_for, worker_for
from support import collect, fitted, minibatches
from tf_agents.specs import BoundedTensorSpec

from rlhydra.agents.updating import Batch
from rlhydra.buffers.views import with_weights
from rlhydra.networks.distributions import DiagonalNormal, SquashedNormal
from rlhydra.networks.encoders import Encoder
from rlhydra.networks.normalization import BatchRenormalization

LOC, LOG_SCALE = np.float32([[0.3, -1], [0, 0.5]]), np.float32([[-1, 0], [-0.5, -2]])


def test_the_normals_equal_tensorflow_probabilitys():
    plain = tfp.distributions.MultivariateNormalDiag(LOC, np.exp(LOG_SCALE))
    ours, squashed = (
        kind(tf.constant(LOC), tf.constant(LOG_SCALE)) for kind in (DiagonalNormal, SquashedNormal)
    )
    action, log_density = squashed.draw(tf.random.Generator.from_seed(0))
    np.testing.assert_allclose(ours.log_prob(action), plain.log_prob(action), rtol=1e-5)
    np.testing.assert_allclose(ours.entropy(), plain.entropy(), rtol=1e-5)
    for density in (log_density, squashed.log_prob(action)):
        np.testing.assert_allclose(density, tfp.bijectors.Tanh()(plain).log_prob(action), rtol=1e-4)
    raw = np.arctanh(squashed.sample(20_000, seed=tf.constant([1, 2])))
    np.testing.assert_allclose(raw.mean(0), LOC, atol=0.03)
    np.testing.assert_allclose(raw.std(0), np.exp(LOG_SCALE), rtol=0.03)


def test_batch_renormalisation_warms_up_and_then_corrects_towards_its_running_statistics():
    batch = np.random.default_rng(0).normal([0.5, 50], [1.5, 20], (64, 2)).astype(np.float32)
    layer, deviation = BatchRenormalization(warmup_steps=1), np.sqrt(batch.var(0) + 1e-3)
    standard = (batch - batch.mean(0)) / deviation
    np.testing.assert_allclose(layer(batch, training=True), standard, atol=1e-4)
    mean, running = 0.01 * batch.mean(0), np.sqrt(0.99 + 0.01 * batch.var(0) + 1e-3)
    np.testing.assert_allclose(layer(batch), (batch - mean) / running, atol=1e-4)
    corrected = layer(batch, training=True).numpy()
    np.testing.assert_allclose(corrected[:, 0], ((batch - mean) / running)[:, 0], atol=1e-4)
    np.testing.assert_allclose(corrected[:, 1], 3 * standard[:, 1] + 5, atol=1e-4)  # both clipped


@pytest.mark.parametrize(
    ("shape", "channels", "features"),
    [((84, 84, 4), 4, 512), ((4, 84, 84), 4, 512), ((4, 10, 10, 3), 12, 128), ((7, 9), 1, 128)],
)
def test_images_are_convolved_wherever_their_channels_are(shape, channels, features):
    encoder = Encoder(tf.TensorSpec(shape, tf.uint8), np.random.default_rng(0))
    assert encoder(tf.zeros((2, 3, *shape), tf.uint8)).shape == (6, features)
    assert encoder.variables[0].shape[2] == channels


@pytest.mark.parametrize("side", [10, 11, 50, 84])
def test_no_edge_of_an_image_is_out_of_sight(side):
    images = np.zeros((2, side, side, 1), np.uint8)
    images[0, 0, 0] = images[1, -1, -1] = 255
    encoder = Encoder(tf.TensorSpec(images.shape[1:], tf.uint8), np.random.default_rng(0))
    assert encoder(images).numpy().any(1).all()


def test_numbers_are_flattened_and_choices_are_one_hot():
    spec = {
        "a": BoundedTensorSpec((), tf.int32, -1, 1),
        "b": (tf.TensorSpec([2, 1]), tf.TensorSpec([1], tf.uint8)),
    }
    observation = {
        "a": tf.constant([0]),
        "b": (tf.constant([[[0.5], [2]]]), tf.constant([[9]], tf.uint8)),
    }
    assert Encoder(spec, np.random.default_rng(0))(observation).numpy().tolist() == [
        [0.5, 2, 9, 0, 1, 0]
    ]


def test_a_stored_sequence_sees_what_each_network_saw_step_by_step_since_its_episode_began():
    settings = [
        *fitted("sac"),
        "agent.recurrent=true",
        "agent.sequence_length=4",
        "train.num_envs=1",
    ]
    settings += ["env.id=toy_envs:Counter-v0", "env.kwargs.length=10"]
    agent, worker = agent_for(*settings), worker_for(*settings)
    buffer = buffer_for(*settings, agent=agent)
    for iteration in range(7):  # blocks end in the middle of sequences
        buffer.add(collect(worker, 3, iteration))
    second_episode = with_weights(buffer.read(np.array([[3, 4, 5]])))
    [(experience, weights)] = minibatches(buffer, second_episode)
    real = np.ravel(weights) > 0
    batch = Batch(experience)
    for network in (agent.actor, *agent.critics):
        state, expected = network.get_initial_state(1), []
        for step in range(11):
            features, state = network.features(tf.constant([[1.0, step]]), state)
            expected.append(features[0])
        now, then = map(network.features_at, (batch.observation, batch.next_observation))
        np.testing.assert_allclose(
            [now[real], then[real]], [expected[:-1], expected[1:]], atol=1e-6
        )
