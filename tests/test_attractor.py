import numpy as np
import pytest
from helpers import heat

from pde_envs import Attractor, Grid, PDEEnv

pytestmark = pytest.mark.dolfinx
RING = Grid((0, 1), 20, periodic=True)


def fading(attractor, **changes):
    """y_t = −y, from a sine."""
    from ufl import dx

    own = {"mesh": RING, "order": 2, "initial_state": lambda x: np.sin(2 * np.pi * x[0])}
    return PDEEnv(heat(form=lambda y, v, w: y * v * dx, sampler=attractor, **own | changes))


def test_starts_lie_at_uniform_times_on_the_run_after_it_has_settled():
    pde = fading(Attractor(settle=0.505, spacing=0.125, count=4))
    np.testing.assert_allclose(-np.log(pde.operators.sampler.states[:, 5]), [0.505, 0.63, 0.755, 0.88], atol=1e-4)
    times = np.sort([-np.log(pde.reset(seed=seed)[0][5]) for seed in range(1000)])
    assert len(set(times[::10])) == 100 and times[0] > 0.505 and times[-1] < 1.005
    assert abs(times - np.linspace(0.505, 1.005, 1000)).max() < 0.5 * 1.63 / 1000**0.5  # Kolmogorov's, at 1%


def test_shifts_turn_given_states_by_whole_cells():
    spike = np.eye(1, 40, 3)
    pde = fading(Attractor(settle=0, spacing=1e-3, count=1, shifts=True, states=spike), degree=2)
    assert {pde.reset(seed=seed)[0].argmax() for seed in range(150)} == set(range(1, 40, 2))


@pytest.mark.parametrize(
    ("arguments", "changes", "message"),
    [
        ({"count": 0}, {}, "count must be a whole number"),
        ({"spacing": 0}, {}, "spacing must be a positive"),
        ({"states": np.zeros((2, 20))}, {}, r"states must have shape .1, 20."),
        ({"shifts": True}, {"mesh": Grid((0, 1), 20)}, "shifts need a ring"),
        ({}, {"mesh": Grid((0, 1), 20), "dirichlet": lambda x, t: t}, "neither on time"),
    ],
)
def test_a_mistake_in_an_attractor_is_named(arguments, changes, message):
    with pytest.raises(ValueError, match=message):
        fading(Attractor(**{"settle": 1, "spacing": 1, "count": 1} | arguments), **changes)
