"""rl-zoo3's experiment manager, with its traps removed."""

import os
import shutil
import signal
from functools import partial
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import optuna
import yaml
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
from rl_zoo3.utils import ALGOS
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv

from pde_envs import SolverError
from pde_envs.registration import is_pde
from sb3_hjdqn.experiments import tuning
from sb3_hjdqn.experiments.callbacks import CostRatioCallback
from sb3_hjdqn.experiments.hyperparameters import check_keys, packaged_file, with_numbers

PACKAGES = ("sb3-hjdqn", "stable-baselines3", "rl-zoo3", "torch", "gymnasium", "numpy", "scipy")


def versions() -> dict[str, str]:
    return {name: version(name) for name in PACKAGES}


class Interrupted(Exception):
    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


class StopOnSignal(BaseCallback):
    """Lets Ctrl-C and SIGTERM end training between two steps, where the model and its buffer are consistent."""

    received: int | None = None

    def handle(self, signal_number: int, frame: Any) -> None:
        if self.received is not None:
            raise KeyboardInterrupt
        self.received = signal_number

    def _on_step(self) -> bool:
        return self.received is None


class Manager(ExperimentManager):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if kwargs.get("config") is None:
            self.config = packaged_file(self.algo, self.env_name.gym_id) or self.config
            if self.algo.startswith("hjdqn") and not is_pde(self.env_name.gym_id):
                self.custom_hyperparams = {"policy": "MlpPolicy"} | (self.custom_hyperparams or {})
        self._steps_were_given, self._stopper = self.n_timesteps > 0, StopOnSignal()
        # Saved in args.yml. The report imports --gym-packages from that folder.
        self.args.working_directory = os.getcwd()
        self.args.versions = versions()

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        if os.path.isfile(self.config) and Path(self.config).suffix not in (".yml", ".yaml", ".py"):
            raise ValueError(f"rl-zoo3 reads {self.config} only if its name ends in .yml, .yaml or .py, in lower case")
        try:
            with patch.object(self, "trial_id", None):  # the zoo would skip trial 0
                hyperparams, saved = map(with_numbers, super().read_hyperparameters())
        except (yaml.YAMLError, UnicodeDecodeError, AttributeError) as error:
            raise ValueError(
                f"cannot read {self.config} as UTF-8 YAML with an entry per environment: {error}"
            ) from error
        if self.storage and self.study_name and self.trial_id is not None:
            convert = tuning.convert_aided if hyperparams.get("scaling") else HYPERPARAMS_CONVERTER[self.algo]
            tuned = convert(self.load_trial(self.storage, self.study_name, self.trial_id, convert=False))
            hyperparams |= _keeping_policy_kwargs(hyperparams, tuned) | (self.custom_hyperparams or {})
            saved.update(hyperparams)
        if hyperparams.get("noise_type", "") is None:  # the zoo's tuner can choose this, and its trainer then fails
            for key in ("noise_type", "noise_std"):
                hyperparams.pop(key, None)
        if self.continue_training and Path(self.trained_agent).with_suffix("").joinpath("vecnormalize.pkl").exists():
            # The zoo loads these statistics whatever the file says, but saves them only if it asks for them.
            hyperparams["normalize"] = saved["normalize"] = hyperparams.get("normalize") or True
        if self.n_timesteps > 0:
            hyperparams["n_timesteps"] = saved["n_timesteps"] = self.n_timesteps
        check_keys(
            hyperparams, ALGOS[self.algo], self.config + (" or --hyperparams" if self.custom_hyperparams else "")
        )
        if self._eval_env_kwargs_args is None:  # the zoo would evaluate without the YAML's env_kwargs
            self.eval_env_kwargs = hyperparams.get("env_kwargs", self.env_kwargs)
        return hyperparams, saved

    def setup_experiment(self) -> tuple[BaseAlgorithm, dict[str, Any]] | None:
        self._owns_folder = False
        try:
            experiment = super().setup_experiment()
        except BaseException:
            self._remove_folder()
            raise
        if experiment is None:
            self._remove_folder()
        return experiment

    def create_log_folder(self) -> None:
        """Claim a number of its own, even if other runs start at the same moment."""
        os.makedirs(self.log_path, exist_ok=True)
        while not self._owns_folder:
            try:
                os.mkdir(self.save_path)
                self._owns_folder = True
            except FileExistsError:
                stem, _, number = self.save_path.rpartition("_")
                self.save_path = f"{stem}_{int(number) + 1}"
        self.params_path = f"{self.save_path}/{self.env_name}"
        super().create_log_folder()

    def _remove_folder(self) -> None:
        """`enjoy` would take a folder without a model for the latest run."""
        if self._owns_folder:
            shutil.rmtree(self.save_path)

    def create_callbacks(self) -> None:
        super().create_callbacks()
        if is_pde(self.env_name.gym_id) and not self.optimize_hyperparameters:
            with patch.multiple(self, eval_env_kwargs=self.env_kwargs, vec_env_class=DummyVecEnv):
                self.callbacks.append(CostRatioCallback(self.create_envs(1, eval_env=True), log_path=self.save_path))
        self.callbacks.append(self._stopper)

    def learn(self, model: BaseAlgorithm) -> None:
        learner: Any = model
        remaining = model._total_timesteps - model.num_timesteps
        if self.continue_training and remaining > 0 and not self._steps_were_given:  # finish the run, on its schedule
            self.n_timesteps = remaining
            learner = SimpleNamespace(learn=partial(model.learn, reset_num_timesteps=False), env=model.env)
        handlers = {number: signal.signal(number, self._stopper.handle) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            super().learn(learner)
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def save_trained_model(self, model: BaseAlgorithm) -> None:
        self.save_replay_buffer |= self._stopper.received is not None
        super().save_trained_model(model)
        if self._stopper.received is not None:
            raise Interrupted(
                f"Stopped at step {model.num_timesteps}. To finish the run, repeat the command without -n and with "
                f"--trained-agent {self.save_path}/{self.env_name}.zip",
                self._stopper.received,
            )

    def _create_sampler(self, sampler_method: str) -> Any:
        sampler = super()._create_sampler(sampler_method)
        if self.storage is not None:  # workers that share a study and a seed would all draw the same trials
            sampler.reseed_rng()
        return sampler

    def hyperparameters_optimization(self) -> None:
        if self.algo not in HYPERPARAMS_SAMPLER:
            raise ValueError(f"rl-zoo3 has no search space for {self.algo}")
        sample: Any = HYPERPARAMS_SAMPLER[self.algo]
        if self._hyperparams.get("scaling"):
            sample = partial(tuning.sample_aided, self.algo)
        merging = {self.algo: lambda *arguments: _keeping_policy_kwargs(self._hyperparams, sample(*arguments))}
        with patch.dict(HYPERPARAMS_SAMPLER, merging):
            super().hyperparameters_optimization()

    def objective(self, trial: optuna.Trial) -> float:
        try:
            return super().objective(trial)
        except SolverError as error:
            raise optuna.TrialPruned(str(error)) from error


def _keeping_policy_kwargs(given: dict[str, Any], sampled: dict[str, Any]) -> dict[str, Any]:
    """The sampled hyperparameters, whose `policy_kwargs` add to the file's and do not replace them."""
    if "policy_kwargs" not in sampled:
        return sampled
    earlier = given.get("policy_kwargs", {})
    if isinstance(earlier, str):  # the zoo's files hold Python here, with the names of its own module
        earlier = eval(earlier, ExperimentManager.__init__.__globals__)
    return sampled | {"policy_kwargs": earlier | sampled["policy_kwargs"]}
