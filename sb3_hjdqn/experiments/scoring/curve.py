"""The cost ratio along training, for any algorithm."""

import csv
import os
import time
import warnings
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv, sync_envs_normalization, unwrap_vec_normalize

from pde_envs import SolverError
from sb3_hjdqn import formats, storage
from sb3_hjdqn.experiments.scoring.choice import trial_for
from sb3_hjdqn.experiments.scoring.episodes import EndlessEpisodeError
from sb3_hjdqn.experiments.scoring.measures import Score
from sb3_hjdqn.experiments.scoring.wrappers import ChangedProblemError

CURVE_FILE = "cost_ratio.csv"
DRAWN_COLUMNS = ("steps", "cost_ratio")
LOGGED = ("cost_ratio", "state_error", "relative_state_error", "median_cost_ratio", "worst_cost_ratio")
POINTS_PER_RUN = 20
FIRST_POINT = 100  # steps, at least; a fitted linear model can control a plant after a few hundred

Curve = list[dict[str, float]]


class CostRatioCallback(BaseCallback):
    """Scores the model now and then, and logs `eval/cost_ratio` and the state errors to TensorBoard.

    `curve` holds a row per evaluation: `steps`, the `Score`, and the `seconds` and `cpu_seconds` of training
    without the evaluations. Where episodes differ, all rows but the last come from only a few. `latest` is the last
    `Score` itself. Where no optimum can be computed, a warning says so once, and names the reference.

    :param eval_env: An environment of its own, not the one that is trained on.
    :param eval_freq: In environment steps. By default, a twentieth of the run, and halves of that at the start. Where
        there is no optimum, no less than an episode's limit.
    :param log_path: A folder in which to keep the curve as `cost_ratio.csv`.
    """

    def __init__(
        self,
        eval_env: gym.Env[Any, Any] | VecEnv,
        eval_freq: int | None = None,
        log_path: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__()
        self.eval_env, self.eval_freq, self.log_path = eval_env, eval_freq, log_path
        self.curve: Curve = []
        self.latest: Score | None = None
        self._seconds, self._is_running = np.zeros(2), False

    def uncontrolled_ratio(self) -> float:
        """The cost ratio of no control, once training has begun."""
        return self._trial.score(controlled=False).cost_ratio

    def _on_training_start(self) -> None:
        self._trial = trial_for(self.model, self.eval_env)
        in_training = [env.unwrapped for env in getattr(self.training_env.unwrapped, "envs", [])]
        if self._trial.env.unwrapped in in_training:
            raise ValueError("CostRatioCallback needs an environment of its own: it would cut training's episodes")
        steps = self.model._total_timesteps - self.model.num_timesteps
        self._interval = self.eval_freq or max(steps // POINTS_PER_RUN, self._trial.shortest_interval)
        self._first, self._wait = self.model.num_timesteps, float(self._interval)
        while self.eval_freq is None and self._wait / 2 >= max(FIRST_POINT, self._trial.shortest_interval):
            self._wait /= 2
        self._resumed = _clocks()
        self._is_running = True

    def _on_step(self) -> bool:
        if self._is_running and self._first + self._wait <= self.num_timesteps < self.model._total_timesteps:
            self._wait += min(self._wait, self._interval)
            self._evaluate(self._trial.few_draws)
        return True

    def _on_training_end(self) -> None:
        if self._is_running:  # rl-zoo3 ends its first callback twice
            self._is_running = False
            self._evaluate()

    def _evaluate(self, draws: int | None = None) -> None:
        self._seconds += _clocks() - self._resumed
        if isinstance(self.eval_env, VecEnv) and unwrap_vec_normalize(self.eval_env) is not None:
            sync_envs_normalization(self.training_env, self.eval_env)
        try:
            result = self._trial.score(draws=draws)
        except (SolverError, ChangedProblemError, EndlessEpisodeError) as error:  # this must not cost the run
            cause = ", because the optimum was not found" if isinstance(error, SolverError) else ""
            warnings.warn(f"no cost ratio is recorded{cause}: {error}", stacklevel=1)
            self._is_running = False
            return
        if result.no_optimum and self.latest is None:
            warnings.warn(result.caveat, stacklevel=1)
        self.latest, numbers = result, result.numbers()
        wall, cpu = self._seconds.tolist()
        self.curve.append({"steps": self.model.num_timesteps, "seconds": wall, **numbers, "cpu_seconds": cpu})
        for name in numbers.keys() & LOGGED:
            self.logger.record(f"eval/{name}", numbers[name])
        self.logger.dump(self.model.num_timesteps)
        if self.log_path is not None:
            rows = [point | {"format_version": formats.CURVE_VERSION} for point in self.curve]
            storage.write_csv(Path(self.log_path) / CURVE_FILE, list(rows[0]), rows)
        self._resumed = _clocks()


def _clocks() -> Any:
    return np.array([time.perf_counter(), time.process_time()])


def read_curve(path: Path) -> Curve:
    """Every figure that the file has. Only those that the report draws must be there."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = [row for row in csv.DictReader(file) if any(row.values())]
        points = [{name: float(row[name]) for name in [*_numeric_columns(row), *DRAWN_COLUMNS]} for row in rows]
        versions = [int(point.pop("format_version", 1)) for point in points]
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a training curve, or it is damaged; delete it to report without it") from error
    return [formats.upgraded_point(path, point, version) for point, version in zip(points, versions, strict=True)]


def _numeric_columns(row: dict[str, str]) -> list[str]:
    """Not those that a user has added."""
    return [
        name for name in row if name in ("steps", "seconds", "cpu_seconds", "format_version", *Score.__annotations__)
    ]
