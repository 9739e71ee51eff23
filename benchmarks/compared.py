"""Registers the harder plants of the comparison. In this folder: `hjdqn compare --gym-packages compared --envs ...`."""

from plants import PLANTS

import pde_envs

PROBLEMS = {
    "ReactingRod-v0": PLANTS["unstable rod"],
    "NoisyTransportSensors-v0": PLANTS["noisy transport, 3 sensors"],
}
for env_id, problem in PROBLEMS.items():
    pde_envs.register(env_id, problem)

HARDER = [*PROBLEMS, "KuramotoSivashinsky-v0"]
