"""The best control sequence from several guesses, and the cost-to-go that it implies."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice, product

import numpy as np

from pde_envs.errors import SolverError
from pde_envs.optimal.adjoint import CONTINUED, QUICK, THOROUGH, Effort, best_run, improved
from pde_envs.optimal.linear_quadratic import control_weights
from pde_envs.optimal.shooting import Shooting
from pde_envs.problem import Array
from pde_envs.trajectory import Trajectory

WORTH_A_TRY = 1.0  # a guess's excess cost, over the best cost so far
# Two states are apart if their difference costs more than this share of the plan's mean running cost.
APART = 0.25
MOST_TRIES = 3


@dataclass(eq=False)
class Findings:
    """What is kept of a search: its best controls, and where at T each guess was from which it has searched."""

    controls: Array
    visited: list[Array] = field(default_factory=list)


class Search:
    """The best plan so far from one start. A local search stays in its valley, so it is begun in several."""

    def __init__(self, shooting: Shooting, findings: Findings, plan: Trajectory | None = None) -> None:
        self.shooting, self.findings = shooting, findings
        self._operators = shooting.scheme.operators
        self._has_one_valley = self._operators.nonlinearity is None and self._operators.cost_is_quadratic
        self.plan = plan or self._played(findings.controls)

    @classmethod
    def begin(cls, shooting: Shooting, steps: int) -> Search:
        try:
            plan = best_run(shooting, steps)
        except SolverError:  # the feedback alone lets the state blow up
            if (guess := _cheapest(_attempts(shooting, _pushes(shooting, steps)))) is None:
                raise
            plan = improved(shooting, guess, THOROUGH)
        search = cls(shooting, Findings(plan.controls), plan)
        search._try_no_control()
        search._try_pushes()
        return search

    def lengthened(self, steps: int) -> Search:
        """A longer plan starts and ends much as this one does, and lingers in between."""
        inputs, middle = self.inputs, len(self.plan.controls) // 2
        inputs = np.insert(inputs, middle, np.tile(inputs[middle], (steps - len(inputs), 1)), axis=0)
        if (guess := _cheapest(_attempts(self.shooting, [inputs]))) is None:
            return Search.begin(self.shooting, steps)
        plan = improved(self.shooting, guess, CONTINUED)
        search = Search(self.shooting, Findings(plan.controls), plan)
        search._try_pushes()
        return search

    @property
    def inputs(self) -> Array:
        """With the feedback, these follow the plan and steer back to it."""
        return self.shooting.inputs_for(self.plan)

    def consider(self, guess: Trajectory) -> None:
        """Search from a guess that beats the plan, or that has an edge on it and ends somewhere new."""
        if (
            not self._beats_plan(guess)
            and self._has_an_edge(guess)
            and self._is_promising(guess.cost, self._end(guess))
        ):
            self.findings.visited.append(self._end(guess))
            guess = improved(self.shooting, guess, QUICK)
        if self._beats_plan(guess):
            self.findings.visited.append(self._end(self.plan))
            self.plan = improved(self.shooting, guess, THOROUGH)
            self.findings.controls = self.plan.controls

    def continuation(
        self, state: Array, k: int, cost_so_far: float, effort: Effort | None = QUICK
    ) -> Trajectory | None:
        """The best way on from `state` at step k to the plan's end, or None if none is found that stays finite.

        :param effort: None only steers back to the plan.
        """
        shooting, inputs = replace(self.shooting, start=state, first_step=k), self.inputs
        guesses, remaining = [inputs[k:]], len(inputs) - k
        if remaining and self._are_apart(state, self.plan.states[k]):
            nearest = int(np.argmin(self._distances(self.plan.states[: k + 1], state)))
            guesses += [inputs[nearest : nearest + remaining], np.zeros_like(guesses[0])]
        guess = _cheapest(_attempts(shooting, guesses)) or _cheapest(_attempts(shooting, _pushes(shooting, remaining)))
        if guess is None or effort is None or not remaining:
            return guess
        return improved(shooting, guess, effort, cost_so_far)

    def _try_no_control(self) -> None:
        if not self._has_one_valley:
            for guess in _attempts(replace(self.shooting, feedback=None), [np.zeros_like(self.plan.controls)]):
                self.consider(guess)

    def _try_pushes(self) -> None:
        """A plan that has not reached the target may be held back by a barrier."""
        if self._has_one_valley or not self._are_apart(self._end(self.plan), self._operators.target):
            return
        pushes, screened = _pushes(self.shooting, len(self.plan.controls), budget=abs(self.plan.cost)), []
        for inputs in pushes:
            for run in _attempts(self.shooting, [inputs[: self._operators.steps]]):  # T shows where it leads
                screened.append((run.cost, self._end(run), inputs))
        in_order = sorted(screened, key=lambda push: push[0])
        promising = (inputs for cost, end, inputs in in_order if self._is_promising(cost, end))
        for guess in _attempts(self.shooting, islice(promising, MOST_TRIES)):
            self.consider(guess)

    def _beats_plan(self, run: Trajectory) -> bool:
        return run.cost < self.plan.cost - THOROUGH.tolerance * abs(self.plan.cost)

    def _has_an_edge(self, run: Trajectory) -> bool:
        """It is cheaper until T, or nearer the target at T. A half-trained controller is neither."""
        steps, target = self._operators.steps, self._operators.target
        is_nearer = self._distances(self._end(run), target) < self._distances(self._end(self.plan), target)
        return bool(is_nearer or run.costs[:steps].sum() < self.plan.costs[:steps].sum())

    def _is_promising(self, cost: float, end: Array) -> bool:
        if self._has_one_valley or not cost - self.plan.cost < WORTH_A_TRY * abs(self.plan.cost):
            return False
        return all(self._are_apart(end, other) for other in [self._end(self.plan), *self.findings.visited])

    def _played(self, controls: Array) -> Trajectory:
        return replace(self.shooting, feedback=None).run(controls)

    def _end(self, plan: Trajectory) -> Array:
        return plan.states[min(self._operators.steps, len(plan.controls))].copy()

    def _distances(self, states: Array, other: Array) -> Array:
        """What each difference would cost as a deviation from the target."""
        cost, no_control = self._operators.cost, np.zeros(len(self._operators.low))
        return abs(cost.value(cost.target + states - other, no_control) - cost.value(cost.target, no_control))

    def _are_apart(self, state: Array, other: Array) -> bool:
        return bool(self._operators.dt * self._distances(state, other) > APART * abs(self.plan.costs.mean()))


def _cheapest(plans: Iterator[Trajectory]) -> Trajectory | None:
    return min(plans, key=lambda plan: plan.cost, default=None)


def _attempts(shooting: Shooting, guesses: Iterable[Array]) -> Iterator[Trajectory]:
    """The course of each sequence of inputs that stays finite."""
    for inputs in guesses:
        with suppress(SolverError, FloatingPointError):
            with np.errstate(over="raise", invalid="raise"):
                plan = shooting.run(inputs)
            yield plan


def _pushes(shooting: Shooting, steps: int, budget: float | None = None) -> list[Array]:
    """Short and long pushes, weak and strong, up, down and towards the target, after which the feedback takes over.

    :param budget: A push spends a share of this cost on its controls. Without one, it uses a share of the bounds.
    """
    operators = shooting.scheme.operators
    up = np.ones(len(operators.low))
    towards = up if shooting.feedback is None else np.sign(shooting.feedback.control(shooting.start))
    directions = np.unique([up, -up, towards if towards.any() else up], axis=0)
    guesses = []
    for direction, part, share in product(directions, (8, 2), (0.1, 0.5)):
        length = max(min(operators.steps, steps) // part, 1)
        size = 2 * share * np.maximum(-operators.low, operators.high)
        if budget is not None:
            size = np.sqrt(share * budget / (length * operators.dt * len(up) * control_weights(shooting.scheme)))
        guesses.append(np.outer(np.arange(steps) < length, size * direction))
    return guesses
