"""Algorithm 10 of the thesis, with its networks: settings of the one update, and no code path of their own."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv
from torch import nn
from torch.nn import functional

from sb3_hjdqn.hjdqn import HJDQN
from sb3_hjdqn.networks.observer import Observer
from sb3_hjdqn.networks.q_network import QNetwork
from sb3_hjdqn.policies import HJDQNPolicy
from sb3_hjdqn.settings import ControlStep, Exploration, Update, check_number

ADAM = {"optimizer_class": th.optim.Adam, "optimizer_kwargs": {}}


def _dense(*widths: int) -> nn.Sequential:
    layers = [layer for shape in pairwise(widths) for layer in (nn.Linear(*shape), nn.ReLU())]
    return nn.Sequential(*layers, nn.Linear(widths[-1], 1))


class ConcatenatingNetwork(QNetwork):
    """Table 5: the state and the control, side by side, into an MLP."""

    def __init__(self, action_space: spaces.Box, observation_size: int, net_arch: list[int]) -> None:
        super().__init__(action_space)
        self.dense = _dense(observation_size + len(self.low), *net_arch)

    def forward(self, features: th.Tensor, control: th.Tensor) -> th.Tensor:
        return self.dense(th.cat([features, control], dim=1))


class TwoChannelNetwork(QNetwork):
    """Tables 6 (1D) and 9 (2D): the state and the actuator field `Σ u_i 1_i` as the two channels of an image."""

    profiles: th.Tensor

    def __init__(self, action_space: spaces.Box, grid_shape: tuple[int, ...], profiles: Any) -> None:
        super().__init__(action_space)
        self.register_buffer("profiles", th.tensor(profiles, dtype=th.float32).contiguous())
        self._image_shape = (1, *grid_shape)[-2:]  # a 1D grid is an image of one row
        if len(grid_shape) == 1:
            blocks, widths = [(nn.Conv2d(2, 4, (1, 3), stride=(1, 2)), nn.MaxPool2d((1, 2)))], (128, 64)
        else:
            blocks, widths = [(nn.Conv2d(2, 6, 6), nn.MaxPool2d(2)), (nn.Conv2d(6, 16, 5), nn.MaxPool2d(2))], (120, 84)
        layers = [module for conv, pool in blocks for module in (conv, nn.BatchNorm2d(conv.out_channels), pool)]
        self.first = blocks[0][0]
        # ReLU and max-pooling commute, and pooling first leaves it less to do.
        self.rest = nn.Sequential(*layers[1:3], nn.ReLU(), *layers[3:], nn.ReLU(), nn.Flatten()).eval()
        try:
            self.dense = _dense(self.rest(self.first(th.zeros(1, 2, *self._image_shape))).shape[1], *widths)
        except RuntimeError as error:
            raise ValueError(f"a grid of shape {grid_shape} is too small for the published network") from error

    def forward(self, features: th.Tensor, control: th.Tensor) -> th.Tensor:
        # The first convolution is linear, so it can be applied to each profile once. That spares ∇uQ the way
        # back through it, which is the slowest part of an update.
        kernels, images = self.first.weight.split(1, dim=1), (-1, 1, *self._image_shape)
        of_state = functional.conv2d(features.view(images), kernels[0], self.first.bias, self.first.stride)
        of_profiles = functional.conv2d(self.profiles.view(images), kernels[1], None, self.first.stride)
        maps = th.addmm(of_state.flatten(1), control, of_profiles.flatten(1)).view_as(of_state)
        return self.dense(self.rest(maps))

    @contextmanager
    def learning(self) -> Iterator[None]:
        try:
            self.train()
            yield
        finally:
            self.eval()


class PublishedMlpPolicy(HJDQNPolicy):
    options: ClassVar[dict[str, Any]] = ADAM | {"net_arch": [256, 256]}

    def make_q_net(self, observer: Observer) -> QNetwork:
        return ConcatenatingNetwork(self.action_space, self.observation_size, self.settings["net_arch"])


class PublishedCnnPolicy(HJDQNPolicy):
    options: ClassVar[dict[str, Any]] = ADAM

    def make_q_net(self, observer: Observer) -> QNetwork:
        shape, profiles = self.geometry.get("grid_shape"), self.geometry.get("actuator_profiles")
        if shape is None or profiles is None or len(shape) > 2 or math.prod(shape) != self.observation_size:
            raise ValueError(
                "the published convolutional networks need an observation on a 1D or 2D `grid_shape`, "
                "and `actuator_profiles`: use MlpPolicy"
            )
        return TwoChannelNetwork(self.action_space, tuple(shape), profiles)


class PublishedHJDQN(HJDQN):
    """Algorithm 10. The defaults are the published settings of the 2D and Allen-Cahn problems.

    :param sigma: The standard deviation of the exploration noise, in the action's own units.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "PDECnnPolicy": PublishedCnnPolicy,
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
        "train_freq": 1,
        "gradient_steps": 1,
        "control_step": ControlStep(stop_at_peak=False, gradient_at="previous", first_control="zero"),
        "update": Update(residual=0, loss="squared", origin_prior=0, value_cap=None, resume_search=False),
        "exploration": Exploration(least_reach=0),
    }

    def __init__(
        self, policy: str | type[HJDQNPolicy], env: GymEnv | str | None, *, sigma: float = 0.1, **settings: Any
    ) -> None:
        self.sigma = None if "action_noise" in settings else sigma
        super().__init__(policy, env, **self.SETTINGS | settings)

    def _setup_model(self) -> None:
        if self.sigma is not None:
            check_number("sigma", self.sigma)
            half_range = (self.action_space.high - self.action_space.low).ravel() / 2
            self.action_noise = NormalActionNoise(0 * half_range, self.sigma / np.maximum(half_range, 1e-30))
        super()._setup_model()
