"""Why a problem has no optimum that can be computed: it is too large, or chaotic."""

import math
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from pde_envs.discrete.operators import Operators
from pde_envs.discrete.terms import StoredTerm
from pde_envs.env import PDEEnv
from pde_envs.errors import SolverError
from pde_envs.optimal.memory import remembered

LARGEST_STEP = 20_000  # unknowns times solves. The search factorises anew in each solve of hundreds of runs.
GAP = 1e-6  # between the two runs, relative to the state
CHAOTIC_GROWTH, LEAST_GROWTH = 1e3, 10
FEWEST_CALM_STEPS = 200
PATIENCE = 5  # in calm stretches: the time that the least growth may take. Chaotic growth may take four times as long.


def obstacle(env: gym.Env[Any, Any]) -> str | None:
    """Why no optimum can be computed for this environment, or None if one can."""
    pde = env.unwrapped
    if not isinstance(pde, PDEEnv):
        return "the environment's equations are not known"
    term = pde.operators.nonlinearity
    if term is None or (isinstance(term, StoredTerm) and not term.reads_state):
        return None
    if step_work(pde.operators) > LARGEST_STEP:
        return "the nonlinear problem is too large"
    return "the dynamics are chaotic" if remembered(pde.scheme, "chaos", lambda: is_chaotic(pde)) else None


def step_work(operators: Operators) -> int:
    return len(operators.coordinates) * operators.order * operators.substeps


def is_chaotic(pde: PDEEnv) -> bool:
    """Whether a small gap between two uncontrolled runs grows exponentially.

    A run that leaves an unstable state widens the gap too, but only as much as it speeds up itself. Two waves that
    drift apart widen it in proportion to the time.
    """
    scheme, operators, rng = pde.scheme, pde.operators, np.random.default_rng(0)
    calm_stretch = max(operators.steps, FEWEST_CALM_STEPS)
    no_control = np.clip(0, operators.low, operators.high)
    state, gap = pde.random_fields.start(rng, random=False), rng.standard_normal(len(pde.state))
    growth, speed, slowest, fastest, calm_steps = 1.0, math.inf, math.inf, 0.0, 0
    with suppress(SolverError, FloatingPointError), np.errstate(over="raise", divide="raise", invalid="raise"):
        for k in range(operators.steps if operators.depends_on_time else 4 * PATIENCE * calm_stretch):
            width = GAP * (np.linalg.norm(state) or 1.0)
            twin = scheme.step(state + gap * width / np.linalg.norm(gap), no_control, k)[0]
            before, state = state, scheme.step(state, no_control, k)[0]
            gap, earlier_speed, speed = twin - state, speed, float(np.linalg.norm(state - before))
            growth = max(growth * float(np.linalg.norm(gap) / width), 1.0)  # since the gap was narrowest
            slowest, fastest = min(slowest, speed), max(fastest, speed)
            if growth * slowest > CHAOTIC_GROWTH * (1 + k / 10) * fastest:
                return True
            calm_steps = calm_steps + 1 if speed <= earlier_speed else 0
            has_settled = calm_steps >= calm_stretch or speed <= GAP * fastest
            if has_settled or (k >= PATIENCE * calm_stretch and growth < LEAST_GROWTH):
                break
    return False
