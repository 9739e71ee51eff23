"""The algorithms that `--algo` names: rl-zoo3's table, with ours entered."""

from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
from rl_zoo3.utils import ALGOS
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_hjdqn import HJDQN, PublishedHJDQN
from sb3_hjdqn.experiments import rivals
from sb3_hjdqn.experiments.zoo import tuning

ALGOS.update({"hjdqn": HJDQN, "hjdqn-linear": HJDQN, "hjdqn-published": PublishedHJDQN})
ALGOS.update({"ddpg": rivals.DDPG, "td3": rivals.TD3, "sac": rivals.SAC, "crossq": rivals.CrossQ})
HYPERPARAMS_SAMPLER.update({"hjdqn": tuning.sample_hjdqn, "hjdqn-published": tuning.sample_published})
HYPERPARAMS_CONVERTER.update({"hjdqn": tuning.convert_hjdqn, "hjdqn-published": tuning.convert_published})


def algorithm(name: str) -> type[BaseAlgorithm]:
    if name not in ALGOS:
        raise ValueError(f"unknown algorithm {name!r}; choose from {', '.join(sorted(ALGOS))}")
    return ALGOS[name]
