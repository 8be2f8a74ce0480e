"""A program that prints every agent's first losses on two mirrored devices.

It needs a process of its own, because devices are fixed once TensorFlow has started.
"""

import json

from rlhydra.backend.startup import mirrored_strategy, start_tensorflow

UPDATES = 4  # enough for a delayed actor's step to show in the next loss


def settings_of(name):
    """With steps so large that a wrong one shows in the next loss."""
    from support import fitted

    return (*fitted(name), "agent.learning_rate=0.03")


def main():
    start_tensorflow(threads=2)
    import tensorflow as tf
    from support import AGENTS, configure

    from rlhydra.building.agent import build_agent
    from rlhydra.envs.probe import probe

    # Optimising the graphs would take longer than running them.
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    strategy = mirrored_strategy(2)
    from known_values import KnownNoise, batch_for  # which runs operations

    def losses(name):
        config = configure(*settings_of(name))
        agent = build_agent(config, probe(config), strategy=strategy)
        agent.generator, batch = KnownNoise(), batch_for(name, agent)

        def update():
            shares = strategy.run(lambda: agent.train(batch).loss)
            return strategy.experimental_local_results(shares)

        # An eager update makes the optimisers' variables, so that the graph is traced only once.
        updates = [update, *[tf.function(update, autograph=False)] * (UPDATES - 1)]
        return [[float(share) for share in call()] for call in updates]

    print(json.dumps({name: losses(name) for name in AGENTS}))


if __name__ == "__main__":
    main()
