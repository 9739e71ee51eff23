"""rl-zoo3's `train` and `enjoy`, with HJDQN and the environments registered, and the run folders that they use."""

from sb3_hjdqn.experiments.zoo.commands import run, train

__all__ = ["run", "train"]
