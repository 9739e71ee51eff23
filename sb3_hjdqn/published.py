"""Algorithm 10 of the thesis: settings of the one update. Where its text is silent, they follow the author's code."""

import math
from typing import Any, ClassVar, Literal

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv

from sb3_hjdqn.base_policy import HJDQNPolicy
from sb3_hjdqn.hjdqn import HJDQN
from sb3_hjdqn.networks.observer import Observer
from sb3_hjdqn.networks.published import ConcatenatingNetwork, TwoChannelNetwork
from sb3_hjdqn.networks.q_network import QNetwork
from sb3_hjdqn.settings import ControlStep, Exploration, Update, check_choice, check_number

ADAM = {"optimizer_class": th.optim.Adam, "optimizer_kwargs": {}}


class PublishedMlpPolicy(HJDQNPolicy):
    options: ClassVar[dict[str, Any]] = ADAM | {"net_arch": [256, 256]}

    def make_q_net(self, observer: Observer) -> QNetwork:
        return ConcatenatingNetwork(self.action_space, self.observation_size, self.settings["net_arch"])


class TwoChannelPolicy(HJDQNPolicy):
    options: ClassVar[dict[str, Any]] = ADAM
    running_statistics: ClassVar[bool] = False

    def make_q_net(self, observer: Observer) -> QNetwork:
        shape, profiles = self.geometry.get("grid_shape"), self.geometry.get("actuator_profiles")
        if shape is None or profiles is None or len(shape) > 2 or math.prod(shape) != self.observation_size:
            raise ValueError(
                "the published convolutional networks need an observation on a 1D or 2D `grid_shape`, "
                "and `actuator_profiles`: use MlpPolicy"
            )
        return TwoChannelNetwork(self.action_space, tuple(shape), profiles, self.running_statistics)


class PublishedCnnPolicy(TwoChannelPolicy):
    """The policy in the model files of releases up to 0.4.0."""

    running_statistics = True


class PublishedNoise(ActionNoise):
    """N(0, σ²) in the action's own units, after a draw of its own for an episode's first control."""

    def __init__(self, space: spaces.Box, sigma: float, first_draw: str | None) -> None:
        self.low, self.high, self.sigma, self.first_draw = space.low.ravel(), space.high.ravel(), sigma, first_draw
        self.reset()

    def reset(self) -> None:
        self.next_draw = self.first_draw

    def __call__(self) -> NDArray[Any]:
        draw, self.next_draw = self.next_draw, None
        if draw == "uniform":
            noise = np.random.uniform(self.low, self.high) - np.clip(0, self.low, self.high)
        else:
            noise = np.random.normal(0, 1 if draw == "normal" else self.sigma, self.low.shape)
        return noise / np.maximum((self.high - self.low) / 2, 1e-30)  # as in SB3, 1 is half the action range


class PublishedHJDQN(HJDQN):
    """Algorithm 10. The defaults are the published settings of the 2D and Allen-Cahn problems.

    :param sigma: The standard deviation of the exploration noise, in the action's own units.
    :param first_draw: A training episode's first control is standard "normal", or "uniform" within the bounds.
        With None, it is the noise alone.
    :param first_update: The step at which updates begin. Until then, the untrained Q steers.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "PDECnnPolicy": TwoChannelPolicy,
        "MlpPolicy": PublishedMlpPolicy,
    }
    SETTINGS: ClassVar[dict[str, Any]] = {
        "lipschitz_constant": 5,
        "tau": 1e-3,
        "learning_rate": 1e-2,
        "learning_rate_decay": False,
        "batch_size": 512,
        "gamma": 0.99999,
        "hold": 1,
        "learning_starts": 0,
        "train_freq": 50,
        "gradient_steps": -1,
        "control_step": ControlStep(stop_at_peak=False, gradient_at="previous", first_control="zero"),
        "update": Update(residual=0, loss="squared", origin_prior=0, value_cap=None, resume_search=False),
        "exploration": Exploration(least_reach=0),
    }
    # For model files that lack them.
    first_draw: str | None = None
    first_update = 0

    def __init__(
        self,
        policy: str | type[HJDQNPolicy],
        env: GymEnv | str | None,
        *,
        sigma: float = 0.1,
        first_draw: Literal["normal", "uniform"] | None = "normal",
        first_update: int = 400,
        **settings: Any,
    ) -> None:
        if settings.get("_init_setup_model", True):  # otherwise `load` is at work
            self.first_draw, self.first_update = first_draw, first_update
        self.sigma = None if "action_noise" in settings else sigma
        super().__init__(policy, env, **self.SETTINGS | settings)

    def _setup_model(self) -> None:
        check_choice("first_draw", self.first_draw, "normal", "uniform", None)
        check_number("first_update", self.first_update, whole=True)
        if self.sigma is not None:
            check_number("sigma", self.sigma)
            self.action_noise = PublishedNoise(self.action_space, self.sigma, self.first_draw)
        super()._setup_model()

    def train(self, gradient_steps: int, batch_size: int = 512) -> None:
        """BatchNorm uses the batch's statistics in every pass: for ∇uQ and in the target too."""
        if not 0 < self._experience < self.first_update:
            with self.policy.q_net.learning(), self.policy.q_net_target.learning():
                super().train(gradient_steps, batch_size)
