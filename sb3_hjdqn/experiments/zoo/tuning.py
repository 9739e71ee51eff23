"""Optuna's search spaces for HJDQN and its rivals, in the form that rl-zoo3 asks for."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import optuna
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
from stable_baselines3.common.noise import NormalActionNoise
from torch import nn

Sample = Callable[..., dict[str, Any]]  # the hyperparameters of a new trial
Convert = Callable[[dict[str, Any]], dict[str, Any]]  # those of a stored one


def search_space(algo: str, hyperparams: dict[str, Any]) -> tuple[Sample, Convert]:
    if hyperparams.get("scaling"):
        return partial(sample_rival, algo), convert_rival
    if algo not in HYPERPARAMS_SAMPLER:
        raise ValueError(f"rl-zoo3 has no search space for {algo}")
    return HYPERPARAMS_SAMPLER[algo], HYPERPARAMS_CONVERTER[algo]


def sample_hjdqn(trial: optuna.Trial, n_actions: int, n_envs: int, additional_args: dict[str, Any]) -> dict[str, Any]:
    """The rate limit is left alone: where a user sets it, it is a property of the actuators."""
    trial.suggest_float("learning_rate", 5e-4, 2e-2, log=True)
    trial.suggest_float("tau", 0.01, 0.5, log=True)
    trial.suggest_float("one_minus_gamma", 1e-4, 3e-2, log=True)
    trial.suggest_categorical("batch_size", [64, 128, 256, 512])
    trial.suggest_int("hold", 1, 8)
    return convert_hjdqn(trial.params)


def convert_hjdqn(sampled_params: dict[str, Any]) -> dict[str, Any]:
    hyperparams = dict(sampled_params)
    hyperparams["gamma"] = 1 - hyperparams.pop("one_minus_gamma")
    return hyperparams


def sample_published(
    trial: optuna.Trial, n_actions: int, n_envs: int, additional_args: dict[str, Any]
) -> dict[str, Any]:
    """Spans the thesis's own grid (its Table 4)."""
    trial.suggest_float("lipschitz_constant", 5, 10)
    trial.suggest_float("learning_rate", 1e-4, 1e-2, log=True)
    trial.suggest_float("tau", 1e-6, 1e-3, log=True)
    trial.suggest_float("sigma", 0.1, 1, log=True)
    return convert_published(trial.params)


def convert_published(sampled_params: dict[str, Any]) -> dict[str, Any]:
    return dict(sampled_params)


def sample_rival(algo: str, trial: optuna.Trial, n_actions: int, *_: Any) -> dict[str, Any]:
    """For the rivals with `scaling`. The zoo's own spaces have no hold, and their τ and rates are too low."""
    trial.suggest_float("learning_rate", 5e-4, 4e-3, log=True)
    if algo != "crossq":  # which has no target networks
        trial.suggest_float("tau", 0.01, 0.15, log=True)
    trial.suggest_float("one_minus_gamma", 0.002, 0.06, log=True)
    trial.suggest_int("hold", 2, 8, log=True)
    trial.suggest_categorical("width", [64, 128, 256])
    trial.suggest_categorical("activation", ["ReLU", "SiLU"])
    if algo in ("sac", "crossq"):
        trial.suggest_int("target_entropy", -5 * n_actions, -n_actions)
    else:
        trial.suggest_float("noise_std", 0.04, 0.3, log=True)
    if algo == "td3":
        trial.suggest_float("target_policy_noise", 0.005, 0.1, log=True)
    hyperparams = convert_rival(trial.params)
    if "noise_std" in hyperparams:
        sigma = np.full(n_actions, hyperparams.pop("noise_std"))
        hyperparams["action_noise"] = NormalActionNoise(0 * sigma, sigma)
    return hyperparams


def convert_rival(sampled_params: dict[str, Any]) -> dict[str, Any]:
    hyperparams = convert_hjdqn(sampled_params)
    width, activation = hyperparams.pop("width"), getattr(nn, hyperparams.pop("activation"))
    return hyperparams | {"policy_kwargs": {"net_arch": [width, width], "activation_fn": activation}}
