"""What an episode is measured against, and what it is charged for the state that it leaves."""

import math
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from pde_envs.env import PDEEnv
from pde_envs.errors import SolverError
from pde_envs.optimal.adjoint import QUICK
from pde_envs.optimal.controllers import Informed
from pde_envs.optimal.reference import filtered, riccati_run, search_for, stabilising_feedback
from pde_envs.optimal.uncertainty import Starts, has_random_start, starts_of
from pde_envs.problem import Array
from pde_envs.trajectory import Trajectory, pde_of, rollout


def needs_draws(pde: PDEEnv) -> bool:
    """Whether a score takes several episodes, even at fixed parameters."""
    return bool(pde.operators.process_noise or pde.operators.measurement_deviations.any() or _starts_vary(pde))


def keeps_its_start(pde: PDEEnv, start: Array) -> bool:
    """Whether later episodes of a score must be given the first one's start."""
    return not _starts_vary(pde) and not np.array_equal(start, pde.random_fields.standard_start)


def _filters(pde: PDEEnv) -> bool:
    operators = pde.operators
    is_blind = operators.sensors is not None or bool(operators.measurement_deviations.any())
    return operators.nonlinearity is None and is_blind


def _starts_vary(pde: PDEEnv) -> bool:
    """A filter is the best only on average over the starts, so that is how it must be met."""
    return _filters(pde) and has_random_start(pde)


class Yardstick:
    """The best controller for episodes of `steps` from `start`, and a measure on which none beats it.

    With noise it is feedback, which meets the same noise as the controller that is scored: LQG for a linear problem
    whose state is not seen exactly, and otherwise feedback from the whole state.
    """

    def __init__(self, env: gym.Env[Any, Any], start: Array, steps: int) -> None:
        self.pde = pde = pde_of(env)
        self.steps, self.filters, starts_vary = steps, _filters(pde), _starts_vary(pde)
        self.start = start if keeps_its_start(pde, start) else None
        self.is_random = bool(pde.operators.process_noise or starts_vary)

        self._starts = starts_of(pde) if starts_vary else Starts.known(start)
        self.feedback = stabilising_feedback(pde, self._starts)
        self._riccati_run = riccati_run(pde, self.feedback, self._starts.mean, steps)
        self._search = None if self._riccati_run is not None else search_for(pde, self._starts, steps)

    @property
    def is_riccati(self) -> bool:
        return self._search is None

    @property
    def method(self) -> str:
        if self.is_riccati:
            return "LQG" if self.is_random and self.filters else "Riccati feedback"
        if self.is_random and self.feedback is not None:
            return f"best control sequence, with {'LQG' if self.filters else 'Riccati feedback'} around it"
        return "best control sequence"

    def run(self, seed: int | None = None, *, full_state: bool = False) -> Trajectory:
        """The best controller's episode under the noise of `seed`.

        :param full_state: Let it see the whole state exactly.
        """
        pde, search = self.pde, self._search
        if not self.is_random:
            return self._undisturbed()
        inputs = None if search is None else search.inputs
        controller: Any = Informed(pde, self.feedback, inputs)
        if self.filters and self.feedback is not None and not full_state:
            controller = replace(filtered(pde, self.feedback, self._starts), inputs=inputs)
        return rollout(controller, pde, steps=self.steps, seed=seed, start=self.start)

    def uncontrolled(self, seed: int, steps: int | None = None) -> Trajectory:
        """The same episode without control, cut short if the state blows up."""
        try:
            return rollout(None, self.pde, steps=steps or self.steps, seed=seed, start=self.start)
        except SolverError as error:
            return error.trajectory

    def charge(self, run: Trajectory) -> float:
        """`J + V(y_T)`, up to a constant; infinite for an episode that blew up or leaves a state that will.

        The search for the optimum also starts from this episode, so that `run()` may be cheaper afterwards.
        """
        if len(run.costs) < self.steps:
            return math.inf
        if self._search is None:
            return self._riccati_charge(run)
        effort = None if needs_draws(self.pde) else QUICK
        rest = self._search.continuation(run.states[-1], self.steps, run.cost, effort)
        if rest is None:
            return math.inf
        if not self.is_random:
            parts = (run.states[:-1], rest.states), (run.controls, rest.controls), (run.costs, rest.costs)
            states, controls, costs = map(np.concatenate, parts)
            self._search.consider(Trajectory(run.operators, states, controls, costs))
        return run.cost + rest.cost

    def own_charge(self, run: Trajectory) -> float:
        """`charge` for an episode that `run()` gave."""
        return self.charge(run) if self.is_random or self._search is None else self._search.plan.cost

    def blindness(self, run: Trajectory, seed: int) -> float:
        """What the sensors cost in the episode `run(seed)`. As a difference of charges, it varies far less than J."""
        if not (self.filters and self.is_random):
            return 0.0
        return self.own_charge(run) - self.own_charge(self.run(seed, full_state=True))

    def _riccati_charge(self, run: Trajectory) -> float:
        """The regret differs from `J + V(y_T)` by a constant, by the noise's own luck, and by V's slight discount."""
        feedback, best = self.feedback, self._riccati_run
        assert feedback is not None and feedback.cost_to_go is not None and best is not None
        regret = feedback.regret(run.states[:-1], run.controls)
        if self.is_random:
            return regret
        # Through the discount, a controller could otherwise gain a little on the optimum.
        left = feedback.cost_to_go(run.states[-1]) - feedback.cost_to_go(best.states[-1])
        return max(run.cost - best.cost + left, regret)

    def _undisturbed(self) -> Trajectory:
        if self._search is not None:
            return self._search.plan.first(self.steps)
        assert self._riccati_run is not None
        return self._riccati_run
