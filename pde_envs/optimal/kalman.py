"""The Kalman filter on an environment's sensors, and feedback from its estimate."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pde_envs.discrete.scheme import Scheme
from pde_envs.optimal.controllers import LinearFeedback
from pde_envs.optimal.subspace import field_sizes, linear_step, visited_subspace
from pde_envs.optimal.uncertainty import Starts
from pde_envs.problem import Array

# Relative to the state's size. Even a sensor without noise reports in float32, to a filter on a subspace.
LEAST_SENSOR_ERROR = 1e-6
SETTLED = 1e-9  # the covariance's relative change in a step


class KalmanGains:
    """The filter's gain at each step, on the subspace in which the start and the noise leave the state uncertain."""

    def __init__(self, scheme: Scheme, starts: Starts, noise_spread: Array) -> None:
        operators = scheme.operators
        basis, projection = visited_subspace(scheme, np.hstack([starts.spread, noise_spread]), spacing=1.05)
        self._basis = basis
        self._advance = projection @ (linear_step(scheme).advance(basis) if basis.size else basis)
        start, noise = projection @ starts.spread, projection @ noise_spread
        self._covariance, self._noise = start @ start.T, noise @ noise.T
        sizes = field_sizes(scheme)
        known = (starts.mean, starts.spread.T, noise_spread.T, operators.target)
        size = max(abs(each / operators.layout.per_entry(sizes)).max(initial=0) for each in known) or 1.0
        errors = np.hypot(
            operators.measurement_deviations, LEAST_SENSOR_ERROR * size * operators.observed.per_entry(sizes)
        )
        # In units of their errors the sensors are alike, so a rotation keeps them so, and drops what says nothing.
        seen = basis if operators.sensor_matrix is None else operators.sensor_matrix @ basis
        rotation, self._sense = np.linalg.qr(seen / errors[:, None])
        self._readings = rotation / errors[:, None]
        self._gains: list[Array] = []
        self._is_settled = False

    def correction(self, k: int, surprise: Array) -> Array:
        """What to add to the predicted state at step k, where the sensors read `surprise` more than predicted."""
        while len(self._gains) <= k and not self._is_settled:
            self._add_gain()
        return self._basis @ (self._gains[min(k, len(self._gains) - 1)] @ (surprise @ self._readings))

    def _add_gain(self) -> None:
        a, c, before = self._advance, self._sense, self._covariance
        gain = np.linalg.solve(c @ before @ c.T + np.eye(len(c)), c @ before).T
        left = np.eye(len(a)) - gain @ c
        corrected = left @ before @ left.T + gain @ gain.T  # Joseph's form stays positive
        self._covariance = a @ (corrected + self._noise) @ a.T
        self._gains.append(gain)
        self._is_settled = abs(self._covariance - before).max(initial=0) <= SETTLED * abs(before).max(initial=0)


@dataclass(frozen=True, eq=False)
class LQG:
    """Feedback from the filter's estimate. Its state holds, for each environment, the step and the predicted state."""

    scheme: Scheme
    feedback: LinearFeedback
    gains: KalmanGains
    mean_start: Array
    observation_shape: tuple[int, ...]
    inputs: Array | None = None  # added to the feedback at each step

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Array, tuple[Any, ...]]:
        operators, observations = self.scheme.operators, np.atleast_2d(observation)
        sensors = operators.sensor_matrix
        readings = len(operators.observed.coordinates)
        if observations.shape[1:] != self.observation_shape:
            raise ValueError(
                f"this filter reads {self.observation_shape[0]} values, not the shape {np.shape(observation)}"
            )
        restarts = np.broadcast_to(state is None or (episode_start is not None and episode_start), len(observations))
        controls, steps, predictions = [], [], []
        for row, (seen, restart) in enumerate(zip(observations, restarts, strict=True)):
            k, predicted = (0, self.mean_start) if restart else (state[0][row], state[1][row])
            surprise = seen[:readings] - (predicted if sensors is None else sensors @ predicted)
            estimate = predicted + self.gains.correction(k, surprise)
            wanted = self.feedback.control(estimate) + (0 if self.inputs is None else self.inputs[k])
            controls.append(np.clip(wanted, operators.low, operators.high))
            steps.append(k + 1)
            predictions.append(self.scheme.step(estimate, controls[-1], k)[0])
        return np.array(controls if np.ndim(observation) > 1 else controls[0]), (np.array(steps), np.array(predictions))
