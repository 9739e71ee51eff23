"""`VecNormalize` in a run: its place among the wrappers, and the statistics that belong to each saved model."""

from collections.abc import Callable
from pathlib import Path

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack

from sb3_hjdqn.experiments.zoo.algorithms import algorithm

BEST_STATISTICS = "best_model_vecnormalize.pkl"


def stacked_and_normalised(env: VecEnv, algo: str, frames: int | None, normalise: Callable[[VecEnv], VecEnv]) -> VecEnv:
    """The zoo normalises first. A replay buffer stores what enters `VecNormalize`, so it needs the frames there."""
    if not frames:
        return normalise(env)
    if issubclass(algorithm(algo), OffPolicyAlgorithm):
        return normalise(VecFrameStack(env, frames))
    return VecFrameStack(normalise(env), frames)


def statistics_of(model_file: Path, settings_folder: Path) -> Path:
    """Those saved with a checkpoint or the best model, or else the run's last."""
    checkpoint = model_file.stem.replace("rl_model_", "rl_model_vecnormalize_") + ".pkl"  # as SB3 names it
    own = model_file.with_name(BEST_STATISTICS if model_file.name == "best_model.zip" else checkpoint)
    return own if own.is_file() else settings_folder / "vecnormalize.pkl"


def save_statistics(model: BaseAlgorithm, path: Path) -> None:
    if (normaliser := model.get_vec_normalize_env()) is not None:
        normaliser.save(str(path))


class SaveBestStatistics(BaseCallback):
    """The zoo saves the best model's statistics where the final model's then replace them."""

    def __init__(self, run_folder: Path, settings_folder: Path) -> None:
        super().__init__()
        self._paths = run_folder / BEST_STATISTICS, settings_folder / "vecnormalize.pkl"

    def _on_step(self) -> bool:
        for path in self._paths:
            save_statistics(self.model, path)
        return True
