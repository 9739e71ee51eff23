"""Feedback from the whole state, and a fixed sequence of controls."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pde_envs.env import PDEEnv
from pde_envs.problem import Array


@dataclass(frozen=True, eq=False)
class LinearFeedback:
    """The control `bias − gain·y`."""

    gain: Array
    bias: Array
    # Of discrete Riccati feedback: the discounted cost from a state on, up to a constant.
    cost_to_go: Callable[[Array], float] | None = None
    # Of the same: a control that is d off this one costs `dᵀ·curvature·d` more, now and later together.
    curvature: Array | None = None
    scalars: int = 0  # that follow the state in an observation

    def control(self, states: Array) -> Array:
        return self.bias - states @ self.gain.T

    def regret(self, states: Array, controls: Array) -> float:
        """What these controls cost beyond this feedback's. By Bellman's equation, it is `J + V(y_T) − V(y_0)`."""
        assert self.curvature is not None
        off = controls - self.control(states)
        return float((off @ self.curvature * off).sum())

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Array, None]:
        observation = np.asarray(observation)
        if observation.shape[-1] - self.gain.shape[1] not in (0, self.scalars):
            raise ValueError(
                f"Riccati feedback needs all {self.gain.shape[1]} nodal values, not {observation.shape[-1]}: "
                "run it without sensors, or use `lqg(env)`"
            )
        return self.control(observation[..., : self.gain.shape[1]]), None


@dataclass(frozen=True, eq=False)
class Informed:
    """Feedback from one environment's true state, whatever its sensors show, clipped to the bounds."""

    pde: PDEEnv
    feedback: LinearFeedback | None
    inputs: Array | None = None  # added to the feedback at each step

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Array, None]:
        if np.ndim(observation) > 1 and len(observation) > 1:
            raise ValueError(f"this controller reads the state of one environment, so it cannot run {len(observation)}")
        control: Any = 0 if self.feedback is None else self.feedback.control(self.pde.state)
        control = self.pde.clipped(control + (0 if self.inputs is None else self.inputs[self.pde.steps_taken]))
        return control[None] if np.ndim(observation) > 1 else control, None


@dataclass(frozen=True, eq=False)
class ControlSequence:
    """Plays `controls` in order, and then keeps the last. Its state counts the steps of each environment."""

    controls: Array

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Array, tuple[Any, ...]]:
        steps = np.zeros(len(np.atleast_2d(observation)), int) if state is None else state[0]
        if episode_start is not None:
            steps = np.where(episode_start, 0, steps)
        controls = self.controls[np.minimum(steps, len(self.controls) - 1)]
        return controls if np.ndim(observation) > 1 else controls[0], (steps + 1,)
