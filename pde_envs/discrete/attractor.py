"""Starts on the motion that a problem settles into without control."""

import math
from dataclasses import replace

import numpy as np

from pde_envs.discrete.operators import Operators
from pde_envs.discrete.scheme import Scheme
from pde_envs.problem import Array, Attractor


def settled(operators: Operators) -> Operators:
    """The operators with their attractor's states, if they have one and lack those."""
    attractor = operators.sampler
    if not isinstance(attractor, Attractor) or attractor.states is not None:
        return operators
    scheme = Scheme(operators)
    states = [_left_alone(scheme, scheme.constrained(operators.initial_state), attractor.settle)]
    for _ in range(attractor.count - 1):
        states.append(_left_alone(scheme, states[-1], attractor.spacing))
    return replace(operators, sampler=replace(attractor, states=np.array(states)))


def start_on(attractor: Attractor, scheme: Scheme, rng: np.random.Generator) -> Array:
    assert attractor.states is not None
    state = _left_alone(scheme, attractor.states[rng.integers(attractor.count)], rng.uniform(0, attractor.spacing))
    if not attractor.shifts:
        return state
    cells = len(scheme.operators.cell_nodes)
    shift = rng.integers(cells)
    components = (state[entries].reshape(cells, -1) for entries in scheme.operators.layout.slices.values())
    return np.concatenate([np.roll(each, shift, axis=0).ravel() for each in components])


def _left_alone(scheme: Scheme, state: Array, time: float) -> Array:
    """The state after `time` without control, interpolated between two steps."""
    operators = scheme.operators
    no_control, steps = np.clip(0, operators.low, operators.high), time / operators.dt
    before = state
    for _ in range(math.ceil(steps)):
        before, state = state, scheme.step(state, no_control, 0)[0]
    return state + (math.ceil(steps) - steps) * (before - state)
