"""The Gymnasium environment."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

from pde_envs.discrete.attractor import settled
from pde_envs.discrete.nodes import grid_shape, norm
from pde_envs.discrete.operators import Operators
from pde_envs.discrete.parameters import Values
from pde_envs.discrete.probes import are_probes, with_sensors
from pde_envs.discrete.random_fields import RandomFields
from pde_envs.discrete.scheme import Scheme
from pde_envs.errors import SolverError, require_dolfinx
from pde_envs.problem import Array, Problem
from pde_envs.problem.checks import finite_array
from pde_envs.problem.parameters import Range

if TYPE_CHECKING:
    from pde_envs.rendering import Renderer

Observation = NDArray[np.float32]
LoggedStep = tuple[Array, float, Array, Values]

# Past this, squares of the state overflow float32, in which agents see states and rewards.
LARGEST_STATE = 1e18


class PDEEnv(gym.Env[Observation, NDArray[Any]]):
    """A control problem, stepped implicitly in float64.

    **Action**: the control of each actuator in physical units, clipped to the problem's bounds.

    **Observation**: a flat float32 copy of the nodal values, ordered by position with x₁ fastest, or the values at
    the sensors; one field after another, as `observation_layout` says. The observed parameters follow. Where the
    problem depends on time, the time is the last entry.

    **Reward**: `−dt·ℓ(y, u)` at the state before the step, so that an episode's return is `−J`.

    **Info**: the problem's `outputs` at the observed state.

    **Episode**: it starts from the problem's initial state, or from `reset(options={"state": nodal_values})`.
    It draws the problem's parameters, but for those in `reset(options={"parameters": values})`.
    Dirichlet values hold from the first step on. The horizon truncates it. It also terminates it if, and only if,
    the problem depends on time.
    A step that fails or blows up raises `SolverError` and leaves the state as it was.

    :param problem: A `Problem`, its `Operators`, or the path of an operator file.
    :param cells: Cells per side of a `Grid`.
    :param nu: The problem's coefficient ν.
    :param actuators: As in `Problem`.
    :param sensors: As in `Problem`; or on a ring, how many, evenly spaced.
    :param dt: As in `Problem`, and so are the options from here to `measurement_noise`.
    :param parameters: For some of the problem's parameters, a number, another range, or for a set-point a function of
        time.
    :param initial_state: "random" for the standard start times a seeded smooth field between −1 and 1;
        or a number, nodal values or a function of x, by name if there are several fields.
    """

    metadata = {"render_modes": ["rgb_array", "human"], "render_fps": 30}  # noqa: RUF012

    def __init__(
        self,
        problem: Problem | Operators | str | os.PathLike[str],
        *,
        cells: int | None = None,
        nu: float | None = None,
        actuators: Sequence[Any] | None = None,
        sensors: Sequence[Any] | int | None = None,
        dt: float | None = None,
        horizon: float | None = None,
        order: int | None = None,
        substeps: int | None = None,
        process_noise: float | Mapping[str, float] | None = None,
        measurement_noise: float | Mapping[str, float] | None = None,
        parameters: Mapping[str, Any] | None = None,
        initial_state: Any = None,
        render_mode: str | None = None,
    ) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise ValueError(f"render_mode must be 'rgb_array', 'human' or None, not {render_mode!r}")
        if isinstance(initial_state, str) and initial_state != "random":
            raise ValueError(f"initial_state must be 'random', a number, values or a function, not {initial_state!r}")
        operators = _operators_of(
            problem,
            sensors,
            in_space=_given(cells=cells, nu=nu, actuators=actuators),
            others=_given(dt=dt, horizon=horizon, order=order, substeps=substeps)
            | _given(process_noise=process_noise, measurement_noise=measurement_noise),
        )
        self.random_start = isinstance(initial_state, str)
        if initial_state is not None and not self.random_start:
            start = operators.layout.state("initial_state", initial_state)
            operators = replace(operators, initial_state=start, sampler=None)

        narrowed, self._schedules = operators.parameters.narrowed({} if parameters is None else parameters)
        operators = settled(replace(operators, parameters=narrowed).at(narrowed.middle))

        # A schedule is the user's secret: it puts no clock in the observation, and does not end the episode.
        self._has_clock = operators.depends_on_time
        self._use(operators.at(self._schedules))
        self.dt = operators.dt
        self.episode_steps = operators.steps
        self.render_mode = render_mode
        self.state = self.random_fields.standard_start.copy()
        self.episode_start = self.state.copy()
        self.steps_taken = 0
        self._log: list[LoggedStep] | None = None
        starts = "random" if self.random_start else None
        self._spec = EnvSpec("PDE", partial(PDEEnv, operators, parameters=self._schedules, initial_state=starts))
        self._renderer: Renderer | None = None

        self.action_space = gym.spaces.Box(operators.low.astype(np.float32), operators.high.astype(np.float32))
        size = len(self.observation_coordinates) + len(self._scalars)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float32)

    @property
    def spec(self) -> EnvSpec:
        """Wrappers read the episode's length here. It follows `horizon` and `dt`, so no registration can state it."""
        return replace(self._spec, max_episode_steps=self.episode_steps)

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        self._spec = spec or self._spec

    @property
    def coordinates(self) -> Array:
        """The position of each entry of `state`, (nodes, dimension)."""
        return self.operators.coordinates

    @property
    def observation_coordinates(self) -> Array:
        """The position of each observed value."""
        return self.operators.observed.coordinates

    @property
    def observation_layout(self) -> dict[str, Any]:
        """What each entry of the observation is: the slice and coordinates of each field, and each scalar's index."""
        observed = self.operators.observed
        return {
            "fields": {
                name: {"slice": (entries.start, entries.stop), "coordinates": observed.coordinates[entries]}
                for name, entries in observed.slices.items()
            },
            "scalars": {name: len(observed.coordinates) + index for index, name in enumerate(self._scalars)},
        }

    @property
    def _scalars(self) -> tuple[str, ...]:
        return self.operators.parameters.observed + ("time",) * self._has_clock

    @property
    def parameters(self) -> dict[str, float]:
        """The value that each parameter now has."""
        return self.operators.parameters.at_time(self.time)

    @property
    def parameter_ranges(self) -> dict[str, Range]:
        """`(low, high)` for each parameter. They are equal for one that `gym.make` has fixed."""
        return dict(self.operators.parameters.ranges)

    def set_parameters(self, **values: Any) -> None:
        """Change some parameters for the rest of this episode. The next observation shows the change."""
        self._change_to(self.operators.parameters.checked(values))

    def _change_to(self, values: Values) -> None:
        if (operators := self.operators.at(values)) is not self.operators:
            self._use(operators)

    def _use(self, operators: Operators) -> None:
        self.scheme = Scheme(operators)
        self.operators, self.random_fields = operators, RandomFields(self.scheme)

    @property
    def period(self) -> Array:
        """For each axis, its length if it is periodic, else 0."""
        return self.operators.period

    @property
    def grid_shape(self) -> tuple[int, ...] | None:
        """The shape (…, x₂, x₁) to which the observed values reshape, or None unless they are one field on a grid."""
        return grid_shape(self.observation_coordinates) if len(self.operators.observed.slices) == 1 else None

    @property
    def actuator_profiles(self) -> Array:
        """Each actuator's shape at the observed points, (actuators, points)."""
        return self._measure(self.operators.actuator_profiles.T).T

    @property
    def time(self) -> float:
        return self.steps_taken * self.dt

    def field(self, name: str) -> Array:
        """A copy of one field's nodal values: (nodes,), or (nodes, dimension) for a vector."""
        return self.operators.layout.field(self.state, name)

    def field_coordinates(self, name: str) -> Array:
        """The position of each of a field's nodes."""
        return self.operators.layout.points(name)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        options = options or {}
        if unknown := options.keys() - {"state", "parameters"}:
            raise ValueError(f"unknown reset option {sorted(unknown)[0]!r}; there are 'state' and 'parameters'")
        parameters = self.operators.parameters
        given = parameters.checked(options.get("parameters", {}))
        start = finite_array("state", options["state"], self.state.shape) if "state" in options else None
        super().reset(seed=seed)
        # All are drawn, so that a seed's start and noise do not depend on which are given.
        self._change_to({**parameters.draw(self.np_random), **self._schedules, **given})
        self.state = self.random_fields.start(self.np_random, random=self.random_start) if start is None else start
        self.episode_start, self.steps_taken = self.state.copy(), 0
        return self._observe(), self._outputs() | ({"parameters": self.parameters} if parameters.ranges else {})

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        control = self.clipped(finite_array("action", action, self.operators.low.shape))
        state, cost = self.solve(self.state, control, self.steps_taken, self.draw_noise())
        return self.accept(control, float(cost), state)

    # The parts of a step, which `PDEVecEnv` shares. `clipped` and `solve` also take a row for each environment.

    def clipped(self, control: Array) -> Array:
        return np.minimum(np.maximum(control, self.operators.low), self.operators.high)

    def draw_noise(self) -> Array | None:
        return self.random_fields.noise(self.np_random) if self.operators.process_noise else None

    def solve(self, state: Array, control: Array, k: Any, noise: Array | None) -> tuple[Array, Any]:
        state, cost = self.scheme.step(state, control, k, noise)
        if not norm(state) < LARGEST_STATE:
            raise SolverError(f"the state blew up at t = {(np.max(k) + 1) * self.dt:g}")
        return state, cost

    def accept(
        self, control: Array, cost: float, state: Array
    ) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        self.state = state
        self.steps_taken += 1
        if self._log is not None:
            self._log.append((control, cost, state, self.operators.parameters.values))
        truncated = self._log is None and self.steps_taken >= self.episode_steps
        # No episode visits a time past the horizon, so a value bootstrapped from there would be arbitrary.
        terminated = truncated and self._has_clock and self.steps_taken >= self.operators.steps
        return self._observe(), -cost, terminated, truncated, self._outputs()

    @contextmanager
    def separate_episode(self) -> Iterator[list[LoggedStep]]:
        """Set the running episode aside for one that has random numbers of its own and no end.

        Yields a list that receives each step's control, cost, new state and parameters. A copy of the environment
        would not do: wrappers and controllers may hold on to this one.
        """
        names: tuple[str, ...] = ("state", "episode_start", "steps_taken", "_np_random", "_np_random_seed", "_log")
        names += ("operators", "scheme", "random_fields")
        running = {name: getattr(self, name) for name in names}
        self._np_random, self._log = self.np_random.spawn(1)[0], []
        try:
            yield self._log
        finally:
            vars(self).update(running)

    def render(self) -> Any:
        if self.render_mode is None:
            gym.logger.warn("render() does nothing unless the environment is made with a render_mode")
            return None
        if self._renderer is None:
            from pde_envs.rendering import Renderer

            self._renderer = Renderer(self.operators, in_window=self.render_mode == "human")
        return self._renderer.draw(self.state, self.time)

    def close(self) -> None:
        if self._renderer is not None:
            self._renderer.close()
            self._renderer = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_renderer": None, "_log": None}

    def _measure(self, values: Array) -> Array:
        return values if self.operators.sensor_matrix is None else self.operators.sensor_matrix @ values

    def _outputs(self) -> dict[str, Any]:
        return {name: float(term.total(self.state, self.time)) for name, term in self.operators.outputs.items()}

    def _observe(self) -> Observation:
        values = self._measure(self.state)
        if self.operators.measurement_noise:
            values = self.np_random.normal(values, self.operators.measurement_deviations)
        if scalars := self._scalars:
            now = self.parameters | {"time": self.time}
            values = np.concatenate((values, [now[name] for name in scalars]))
        if self.render_mode == "human":
            self.render()
        return values.astype(np.float32)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _operators_of(problem: Any, sensors: Any, in_space: dict[str, Any], others: dict[str, Any]) -> Operators:
    is_stated = isinstance(problem, Problem)
    if not are_probes(sensors) or (is_stated and not isinstance(sensors, Real)):
        in_space, sensors = in_space | _given(sensors=sensors), None
    if is_stated:
        problem = problem.varied(**in_space, **others)
        require_dolfinx("Assembling a problem")
        from pde_envs.assembly import assemble

        operators = assemble(problem)
    elif in_space:
        raise ValueError(f"{', '.join(in_space)} cannot change once the operators are assembled: use the Problem")
    else:
        operators = replace(problem if isinstance(problem, Operators) else Operators.load(problem), **others)
    return operators if sensors is None else with_sensors(operators, sensors)
