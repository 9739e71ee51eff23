"""The rollout loop that serves every controller, and what it records."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol
from xml.etree import ElementTree

import gymnasium as gym
import numpy as np

from pde_envs.discrete.operators import Operators
from pde_envs.env import PDEEnv
from pde_envs.errors import SolverError
from pde_envs.problem import Array


class Controller(Protocol):
    """Anything with the `predict` of Stable-Baselines3."""

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]: ...


@dataclass(frozen=True, eq=False)
class Trajectory:
    """An episode of N solver steps."""

    operators: Operators
    states: Array  # (N + 1, nodes)
    controls: Array  # (N, actuators)
    costs: Array  # dt·ℓ of each step

    @property
    def cost(self) -> float:
        """J, the sum of the steps' costs."""
        return float(self.costs.sum())

    @property
    def times(self) -> Array:
        return self.operators.dt * np.arange(len(self.states), dtype=float)

    def norms(self) -> Array:
        """The L² norm of each state."""
        return np.sqrt([state.dot(self.operators.mass @ state) for state in self.states])

    def first(self, steps: int) -> "Trajectory":
        """A copy of the first steps, which lets the rest be freed."""
        return Trajectory(self.operators, self.states[: steps + 1].copy(), self.controls[:steps], self.costs[:steps])

    def export(self, path: str | os.PathLike[str], every: int = 1) -> Path:
        """Write a `.pvd` time series for ParaView, with its frames in a folder beside it."""
        import meshio

        path = Path(path) if Path(path).suffix == ".pvd" else Path(f"{path}.pvd")
        folder = path.with_name(f"{path.stem}_frames")
        folder.mkdir(parents=True, exist_ok=True)
        operators = self.operators
        points = np.pad(operators.coordinates, ((0, 0), (0, 3 - operators.coordinates.shape[1])))
        shape = {"interval": "curve"}.get(operators.cell_type, operators.cell_type)
        cells = [(f"VTK_LAGRANGE_{shape.upper()}", operators.cell_nodes)]
        series = ElementTree.Element("VTKFile", type="Collection", version="0.1")
        collection = ElementTree.SubElement(series, "Collection")
        for step in range(0, len(self.states), every):
            control = self.controls[min(step, len(self.controls) - 1)]
            fields = {"state": self.states[step], "control": control @ operators.actuator_profiles}
            frame = folder / f"{step:06d}.vtu"
            meshio.write_points_cells(frame, points, cells, point_data=fields)
            time = f"{step * operators.dt:.12g}"
            ElementTree.SubElement(collection, "DataSet", timestep=time, file=f"{folder.name}/{frame.name}")
        ElementTree.ElementTree(series).write(path, encoding="utf-8", xml_declaration=True)
        return path


def pde_of(env: gym.Env[Any, Any]) -> PDEEnv:
    """The `PDEEnv` inside any wrappers."""
    if not isinstance(env.unwrapped, PDEEnv):
        raise ValueError(f"{env.unwrapped} is not an environment of pde_envs, so its optimum is not known")
    return env.unwrapped


def rollout(
    controller: Controller | None,
    env: gym.Env[Any, Any],
    *,
    steps: int | None = None,
    seed: int | None = None,
    start: Array | None = None,
) -> Trajectory:
    """Reset `env` and run one episode, recording each solver step, whatever wrappers lie in between.

    :param controller: None for no control: u = 0, or the nearest value within the bounds.
    :param steps: By default the horizon's. More continue the run past it.
    :param start: The first state, by default what `reset` gives.
    """
    pde = pde_of(env)
    horizon_steps = pde.episode_steps
    steps = horizon_steps if steps is None else steps
    states, controls, costs = np.empty((steps + 1, len(pde.state))), np.empty((steps, len(pde.operators.low))), []

    def record(control: Array, cost: float, state: Array) -> None:
        if pde.steps_taken <= steps:  # a wrapper that repeats actions may go further
            controls[pde.steps_taken - 1], states[pde.steps_taken] = control, state
            costs.append(cost)

    observation, _ = env.reset(seed=seed, options=None if start is None else {"state": start})
    states[0], memory = pde.state, None
    # One step more than is run, because a vectorised environment resets itself at the horizon.
    pde.listener, pde.episode_steps = record, steps + 1
    try:
        while len(costs) < steps:
            if controller is None:
                pde.step(np.zeros(controls.shape[1]))
                continue
            action, memory = controller.predict(observation, memory, np.array([not costs]), deterministic=True)
            observation, _, terminated, truncated, _ = env.step(action)
            if (terminated or truncated) and len(costs) < min(steps, horizon_steps):
                raise ValueError(f"a wrapper ended the episode after {len(costs)} of {steps} steps")
    except SolverError as error:
        error.trajectory = Trajectory(pde.operators, states, controls, np.array(costs)).first(len(costs))
        raise
    finally:
        pde.listener, pde.episode_steps = None, horizon_steps
    return Trajectory(pde.operators, states, controls, np.array(costs))
