"""rl-zoo3's experiment manager, with its traps removed."""

import copy
import os
import shlex
import shutil
import signal
from collections import OrderedDict
from functools import partial
from importlib.metadata import version
from pathlib import Path
from pprint import pprint
from typing import Any

import optuna
from gymnasium.spaces import Box
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecNormalize

from pde_envs import SolverError
from pde_envs.registration import is_pde
from sb3_hjdqn.experiments.scoring import CostRatioCallback
from sb3_hjdqn.experiments.zoo import patches, signals, tuning
from sb3_hjdqn.experiments.zoo.hyperparameters import (
    ENVIRONMENT_KEYS,
    ZOO_KEYS,
    Hyperparams,
    checked,
    from_file,
    merged,
)
from sb3_hjdqn.experiments.zoo.normalisation import SaveBestStatistics, save_statistics, stacked_and_normalised
from sb3_hjdqn.experiments.zoo.runs import SavedRun
from sb3_hjdqn.experiments.zoo.values import as_mapping, with_classes, with_numbers

PACKAGES = ("sb3-hjdqn", "stable-baselines3", "rl-zoo3", "torch", "gymnasium", "numpy", "scipy")


def versions() -> dict[str, str]:
    return {name: version(name) for name in PACKAGES}


class Manager(ExperimentManager):
    cost_ratios: CostRatioCallback | None = None  # of a run on an environment with Box spaces

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.vec_env_class is SubprocVecEnv:
            self.vec_env_class = signals.ShieldedSubprocVecEnv
        self._earlier = SavedRun.of_model(self.trained_agent)
        self._statistics = self._earlier.statistics(Path(self.trained_agent)) if self._earlier else None
        self._steps_were_given = self.n_timesteps > 0
        self._stopper = signals.StopOnSignal(self._save)
        self._owns_folder = self._is_saved = False
        # Saved in args.yml. The report imports --gym-packages from that folder.
        self.args.working_directory = os.getcwd()
        self.args.versions = versions()

    # Hyperparameters

    def read_hyperparameters(self) -> tuple[Hyperparams, Hyperparams]:
        """Those to train with, and those to record. Flags win over a trial, that over a file, that over an old run."""
        env_id, inherited = self.env_name.gym_id, self._inherited()
        stated: Hyperparams
        if self.args.conf_file is None and self._earlier is not None and self._earlier.algo == self.algo:
            stated, source = {}, str(self._earlier.settings_folder / "config.yml")
        else:
            stated, source = from_file(self.algo, env_id, self.args.conf_file)
        print(f"Loading hyperparameters from: {source}")
        flags = with_numbers(self.custom_hyperparams or {})
        flags = merged(flags, {"env_kwargs": self.env_kwargs} if self.env_kwargs else {})
        flags |= {"n_timesteps": self.n_timesteps} if self._steps_were_given else {}
        if self.storage and self.study_name and self.trial_id is not None:
            _, convert = tuning.search_space(self.algo, merged(inherited, stated, flags))
            trial = self.load_trial(self.storage, self.study_name, self.trial_id, convert=False)
            stated = merged(stated, convert(trial))

        # A trained model holds the rest of its settings itself.
        needed = {key: value for key, value in inherited.items() if key in (*ZOO_KEYS, "policy")}
        source += " or --hyperparams" if self.custom_hyperparams else ""
        hyperparams = checked(merged(needed, stated, flags), self.algo, env_id, source)
        if self._statistics is not None:
            hyperparams["normalize"] = hyperparams.get("normalize") or True
        self.env_kwargs = hyperparams.get("env_kwargs", {})
        self.eval_env_kwargs = self.env_kwargs | (self._eval_env_kwargs_args or {})
        self.args.env_kwargs = self.env_kwargs or None  # the zoo's `enjoy` reads them from args.yml
        recorded = OrderedDict(sorted((inherited | hyperparams).items()))
        pprint(dict(recorded))
        return hyperparams, recorded

    def _inherited(self) -> Hyperparams:
        """What `--trained-agent` takes over from its run."""
        if (earlier := self._earlier) is None:
            return {}
        keys = set(earlier.hyperparams if earlier.algo == self.algo else ENVIRONMENT_KEYS)
        if earlier.env_id != self.env_name.gym_id:
            keys.remove("env_kwargs")
        return {key: value for key, value in earlier.hyperparams.items() if key in keys}

    def _preprocess_hyperparams(self, hyperparams: Hyperparams) -> Any:
        if "policy_kwargs" in hyperparams:
            hyperparams["policy_kwargs"] = with_classes(as_mapping("policy_kwargs", hyperparams["policy_kwargs"]))
        self._frames = hyperparams.pop("frame_stack", None)  # `_maybe_normalize` stacks them
        return super()._preprocess_hyperparams(with_classes(hyperparams))

    # The run folder, the environments and the callbacks

    def setup_experiment(self) -> tuple[BaseAlgorithm, Hyperparams] | None:
        experiment = None
        try:
            experiment = super().setup_experiment()
        finally:
            if experiment is None and self._owns_folder:  # `enjoy` would take it for the latest run
                shutil.rmtree(self.save_path)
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

    def _maybe_normalize(self, env: VecEnv, eval_env: bool) -> VecEnv:
        return stacked_and_normalised(env, self.algo, self._frames, partial(self._normalised, eval_env=eval_env))

    def _normalised(self, env: VecEnv, eval_env: bool) -> VecEnv:
        if self._statistics is None:
            return super()._maybe_normalize(env, eval_env)
        normaliser = VecNormalize.load(str(self._statistics), env)
        if eval_env:
            normaliser.training = normaliser.norm_reward = False
        return normaliser

    def create_callbacks(self) -> None:
        super().create_callbacks()
        for callback in self.callbacks:
            if isinstance(callback, CheckpointCallback):
                callback.save_vecnormalize = True
            if isinstance(callback, EvalCallback) and callback.best_model_save_path == self.save_path:
                callback.callback_on_new_best = SaveBestStatistics(Path(self.save_path), Path(self.params_path))
        self.callbacks.append(self._stopper)
        if not self.optimize_hyperparameters:
            self._add_scoring()

    def _add_scoring(self) -> None:
        scoring = copy.copy(self)  # on the problem that is trained on, and in this process
        scoring.eval_env_kwargs, scoring.vec_env_class = self.env_kwargs, DummyVecEnv
        env = scoring.create_envs(1, eval_env=True)
        is_boxed = isinstance(env.action_space, Box) and isinstance(env.observation_space, Box)
        if is_pde(self.env_name.gym_id) or (is_boxed and isinstance(env.unwrapped, DummyVecEnv)):
            self.cost_ratios = CostRatioCallback(env, log_path=self.save_path)
            self.callbacks.append(self.cost_ratios)
        else:
            env.close()

    # Training

    def learn(self, model: BaseAlgorithm) -> None:
        remaining = model._total_timesteps - model.num_timesteps
        finishes_a_run = self.continue_training and remaining > 0 and not self._steps_were_given
        if finishes_a_run:
            self.n_timesteps = remaining
        with signals.handling(self._stopper.handle):
            try:
                super().learn(patches.keeping_its_clock(model) if finishes_a_run else model)
            except OSError, EOFError:
                if self._stopper.received is None:  # else the signal took the terminal, or a pipe's reader
                    raise
            self._save(model)

    def _save(self, model: BaseAlgorithm) -> None:
        """It prints nothing, so a lost terminal cannot stop it."""
        if self._is_saved:
            return
        model.save(f"{self.params_path}.zip")
        save_statistics(model, Path(self.params_path, "vecnormalize.pkl"))
        if isinstance(model, OffPolicyAlgorithm) and (self.save_replay_buffer or self._stopper.received is not None):
            model.save_replay_buffer(Path(self.save_path, "replay_buffer.pkl"))
        self._is_saved = True

    def save_trained_model(self, model: BaseAlgorithm) -> None:
        """`learn` has saved it, while the signals could do no harm."""
        if self._stopper.received is not None:
            raise signals.Interrupted(
                f"Stopped at step {model.num_timesteps}. To finish the run, repeat the command without -n and with "
                f"--trained-agent {shlex.quote(os.path.normpath(self.params_path))}.zip",
                self._stopper.received,
            )
        print(f"Saved to {self.save_path}")

    # Tuning

    def _create_sampler(self, sampler_method: str) -> Any:
        sampler = super()._create_sampler(sampler_method)
        if self.storage is not None:  # workers that share a study and a seed would all draw the same trials
            sampler.reseed_rng()
        return sampler

    def hyperparameters_optimization(self) -> None:
        sample, _ = tuning.search_space(self.algo, self._hyperparams)
        with (
            patches.search_space(self.algo, lambda *arguments: merged(self._hyperparams, sample(*arguments))),
            signals.handling(signal.default_int_handler),  # after Ctrl-C, the zoo still writes its report
        ):
            super().hyperparameters_optimization()

    def objective(self, trial: optuna.Trial) -> float:
        try:
            return super().objective(trial)
        except SolverError as error:
            raise optuna.TrialPruned(str(error)) from error
