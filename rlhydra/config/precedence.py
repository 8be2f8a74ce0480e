"""Whether our config file counts, or a user's of the same name.

Hydra takes ours. But a name that we add may be one that somebody uses already, so ours gives way
unless it has been there since format 1.
"""

_OF_FORMAT_1 = {
    "": "config",
    "agent": "bc bcq brac cql crossq dqn iql ppo sac td3 td3_bc",
    "buffer": "dataset prioritized reverb rollout uniform",
    "compute": "inprocess local slurm slurm_distributed",
    "env": "ant cartpole catch gym halfcheetah hopper humanoid none pendulum reach recall walker2d",
    "experiment": "brac_dual halfcheetah_fast ppo_episodic",
    "hydra/sweeper": "grid tune",
    "regime": "offline",
    "tuned": "none bc_pendulum bcq_pendulum brac_halfcheetah brac_pendulum cql_pendulum "
    "crossq_pendulum dqn_cartpole dqn_catch iql_pendulum ppo_cartpole ppo_halfcheetah ppo_recall "
    "sac_halfcheetah sac_pendulum sac_reach sac_recall td3_bc_pendulum td3_pendulum",
}


def added_after_format_1(path: str) -> bool:
    """Of one of our files, such as env/atari."""
    group, _, name = path.removesuffix(".yaml").rpartition("/")
    return name not in _OF_FORMAT_1.get(group, "").split()
