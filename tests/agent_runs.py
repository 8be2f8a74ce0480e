"""Each agent's real run, which test_every_agent.py resumes and other tests look into.

A run is dear, so each feature with state of its own rides along with one or two agents, which
stand for the rest. An agent that is not named here runs plain.
"""

from shortcuts import LEAN, SAVING
from support import AGENTS, RECURRENT, fitted, shared_folder, unbroken

MARKED = "env.eval_kwargs.evaluation=true"  # so that faults tell evaluation from training
DATA = f"dataset.path={shared_folder()}/data.npz"
NORMALIZED = ("agent.normalize_observations=true", "agent.normalize_rewards=true")
FAR_OUT = "env.kwargs.centre=1000"
STATEFUL = "network.encoder._target_=own_code.stateful_encoder"
TORSO = "network.torso._target_=own_code.torso"
LAYERS_WITH_STATE = (STATEFUL, TORSO, "network.share_encoder=true")
EXTRAS = ("env.id=toy_envs:Informing-v0", "env.extras=[sim.place,cost,a/b]")
NESTED = ("env.id=toy_envs:Nested-v0", "network.actor.observes=[z,a.flags]")
XLA = "train.compiler=xla"
WIDE = ("agent.hidden=[32,32]", "agent.batch_size=32")  # enough for bfloat16 to matter
BFLOAT16 = ("train.precision=bfloat16", *WIDE)
ZIGZAG = {"values": [0.004, 0.001, 0.002], "at": [0, 300, 500]}


def schedule(name, values, at):
    return f"train.schedules.{name}={{values:{values},at:{at}}}".replace(" ", "")


RUNS = {name: fitted(name) for name in AGENTS} | {
    "sac": (*fitted("sac"), *LAYERS_WITH_STATE),
    "sac-recurrent": (
        *fitted("sac"),
        *RECURRENT,
        *NESTED,
        NORMALIZED[0],
        "buffer=prioritized",
        "train.updates_per_step=0.1",
    ),
    "td3": (*fitted("td3"), *NORMALIZED, FAR_OUT, schedule("exploration_noise", **ZIGZAG)),
    "td3-informed": (
        *fitted("td3"),
        "agent._target_=own_code.Td3WithExtras",
        *EXTRAS,
        "env.id=toy_envs:InformingGoal-v0",
        "network.actor.observes=[observation]",
        "network.actor.torso._target_=own_code.normed_torso",
        *NORMALIZED,
        "buffer=prioritized",
        schedule("exploration_noise", **ZIGZAG),
    ),
    "crossq": (*fitted("crossq"), *NORMALIZED, FAR_OUT, "buffer=recent", "buffer.capacity=150"),
    "xqc": (*fitted("xqc"), DATA, "train.pretrain_updates=100"),
    "dqn": (*fitted("dqn"), *NORMALIZED, FAR_OUT, XLA, "buffer=prioritized"),
    "ppo": (*fitted("ppo"), FAR_OUT),
    "ppo-episodic": (
        *fitted("ppo"),
        "train.episodes_per_iteration=4",
        "agent.batch_size=null",
        *LAYERS_WITH_STATE,
        schedule("learning_rate", **ZIGZAG),
    ),
    "pqn": (*fitted("pqn"), XLA, *BFLOAT16),
    "qrdqn": (*fitted("qrdqn"), "intrinsic=rnd", "agent.normalize_rewards=true"),
    "rainbow": (*fitted("rainbow"), XLA),
    "ppo_lagrangian": (
        *fitted("ppo_lagrangian"),
        *RECURRENT,
        "intrinsic=rnd",
        "agent.cost_limit=5",
    ),
    "iql": (*fitted("iql"), schedule("expectile", **ZIGZAG)),
    "cql": ("agent=cql", DATA, "train.pretrain_updates=100", "train.steps_per_iteration=100"),
    "bcq": (*fitted("bcq"), *BFLOAT16),
    "rebrac": (*fitted("rebrac"), XLA),
}


def run_of(name):
    """Finished, and made only once. Do not change it."""
    return unbroken(*RUNS[name], *LEAN, SAVING)
