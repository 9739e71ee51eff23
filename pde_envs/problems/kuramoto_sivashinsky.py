"""`KuramotoSivashinsky-v0`: calm the chaos of y_t + y y_x + y_xx + y_xxxx = Σ u_i g_i on a ring."""

import math
from functools import partial
from typing import Any

import numpy as np
from ufl import dx

from pde_envs.problem import Array, Attractor, Cost, Field, Grid, Problem
from pde_envs.problem.checks import positive, whole_number

WIDTH = 0.4  # of an actuator's Gaussian
LARGEST_CELL = 0.75  # so that a long ring has four cells, or eight nodes, to each actuator
LONGEST_RING = 5000  # the actuators' matrix is dense


def form(y: Any, v: Any, w: Any) -> Any:
    """y_t + y y_x + m + m_xx, with m = y_xx."""
    (y, m), (v, q) = y, v
    return (y * y.dx(0) * v + m * v - m.dx(0) * v.dx(0) + m * q + y.dx(0) * q.dx(0)) * dx


def kuramoto_sivashinsky(length: float = 22, actuators: int | None = None) -> Problem:
    """Werner and Peitz's setting (ECC 2024); or the long ring's, for another length or a number of actuators.

    :param actuators: How many, evenly spaced. By default 4 on the length 22, and otherwise 0.36 per unit of length.
    """
    if not 3 <= positive("length", length) <= LONGEST_RING:
        raise ValueError(f"length must lie between 3 and {LONGEST_RING:,}, not {length!r}")
    if length == 22 and actuators is None:
        count, shape, control_weight = 4, cut_gaussian, 0.0
    else:
        count = round(0.36 * length) if actuators is None else whole_number("actuators", actuators, most=2000)
        shape, control_weight = partial(wrapped_gaussian, length), 0.1 / count
    cells = count * math.ceil(length / count / LARGEST_CELL)
    return Problem(
        mesh=Grid((0, length), cells, periodic=True),
        fields={"y": Field(degree=2), "m": Field(degree=2)},
        mass=lambda y, v, w: y[0] * v[0] * dx,
        form=form,
        actuators=[partial(shape, centre) for centre in evenly(length, count)],
        bounds=1,
        sensors=evenly(length, 2 * cells),  # y at every node, without m
        cost=Cost(state={"y": 1 / length}, control=control_weight),
        initial_state={"y": partial(ripples, length)},
        sampler=Attractor(settle=150, spacing=10, count=min(max(round(6400 / length), 16), 128), shifts=True),
        dt=0.25,
        horizon=100,
    )


def evenly(length: float, count: int) -> Array:
    return np.arange(count) * length / count


def cut_gaussian(centre: float, x: Array) -> Array:
    """It does not wrap round the ring, so the one at 0 is a half."""
    return gaussian(x[0] - centre) / math.sqrt(2 * math.pi * WIDTH)


def wrapped_gaussian(length: float, centre: float, x: Array) -> Array:
    return gaussian((x[0] - centre + length / 2) % length - length / 2) / (WIDTH * math.sqrt(2 * math.pi))


def gaussian(distance: Array) -> Array:
    """Zero where it is below rounding, which keeps the step sparse."""
    return np.exp(-(distance**2) / (2 * WIDTH**2)) * (abs(distance) < 8.5 * WIDTH)


def ripples(length: float, x: Array) -> Array:
    """The waves that grow, with phases of no symmetry. Their mean is zero, and without control it stays so."""
    n = np.arange(1, length / (2 * math.pi) + 1)[:, None]
    return np.cos(2 * math.pi * n * x[0] / length + n**3).sum(axis=0) / math.sqrt(len(n))
