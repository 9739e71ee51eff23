"""The digest by which `hjdqn compare` knows a problem that was edited under its name."""

import math
from dataclasses import dataclass, fields, replace

import gymnasium as gym
import numpy as np
import pytest
from helpers import diffusion, heat
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from pde_envs import Cost, PDEEnv
from pde_envs.discrete.operators import Operators
from pde_envs.registration import packaged_operators
from sb3_hjdqn.experiments.comparison.fingerprint import fingerprint

ROD = Operators.load(packaged_operators("LIN_1D"))


def digest(operators=ROD, **changes):
    return fingerprint(PDEEnv(replace(operators, **changes)))


def numeric_fields(operators):
    for field in fields(operators):
        value = getattr(operators, field.name)
        if (sparse.issparse(value) or isinstance(value, np.ndarray)) and value.dtype == float:
            yield field.name, value


def test_an_edit_to_one_entry_of_any_array_is_seen():
    found = [digest()]
    for name, value in numeric_fields(ROD):
        edited = value.copy()
        entries = edited.data if sparse.issparse(edited) else edited
        entries.flat[entries.size // 2] += 1e-4 * (abs(entries).max() or 1)
        found.append(digest(**{name: edited}))
    assert len(set(found)) == len(found) > 12


def test_the_control_weight_is_seen_beside_a_cost_that_explodes():
    unstable = replace(ROD, stiffness=ROD.stiffness - 10 * ROD.mass)
    assert digest(unstable) != digest(unstable, control_cost=1.001 * ROD.control_cost)


def test_a_huge_penalty_hides_no_edit():
    penalty = sparse.csr_array(([1e12], ([0], [0])), shape=ROD.mass.shape)
    assert digest(stiffness=ROD.stiffness + penalty) != digest(stiffness=ROD.stiffness + 0.01 * ROD.mass + penalty)


def test_options_and_samplers_are_seen():
    changes = [{}, {"dt": 0.02}, {"horizon": 1}, {"initial_state": 1.0}, {"initial_state": "random"}]
    changes += [{"measurement_noise": 1e-6}, {"process_noise": 1e-6}, {"max_episode_steps": 50}]
    found = [fingerprint(gym.make("PDE-Lin1D-v0", **options)) for options in changes]
    found += [digest(sampler=lambda x, rng, top=top: x[0] * rng.uniform(0, top)) for top in (1, 1.01)]
    assert len(set(found)) == len(found)


def test_a_field_that_operators_gain_is_seen_or_refused():
    @dataclass(frozen=True, kw_only=True, eq=False)
    class Larger(Operators):
        new: object

    def with_new(value):
        return digest(Larger(new=value, **{field.name: getattr(ROD, field.name) for field in fields(ROD)}))

    assert len({with_new(value) for value in ({"k": (1, 2.0)}, {"k": (1, 2.5)}, {"c": (1, 2.0)}, Cost())}) == 4
    assert with_new(lambda t: [math.sqrt(2.5 - t)]) != with_new(lambda t: [math.sqrt(2.5 - t) + (t > 1.995)])
    with pytest.raises(TypeError, match="cannot see into the type object"):
        with_new(object())


@given(st.integers(0, 2**32))
def test_the_rounding_errors_of_another_machine_do_not_count(seed):
    rng, changes = np.random.default_rng(seed), {}
    for name, value in numeric_fields(ROD):
        changes[name] = value.copy()
        entries = changes[name].data if sparse.issparse(value) else changes[name]
        entries += 4e-16 * abs(entries).max() * rng.uniform(-1, 1, entries.shape)
    assert digest(**changes) == digest()


@pytest.mark.dolfinx
def test_a_worker_without_dolfinx_has_the_same_standard_problems(env_id):
    packaged = packaged_operators(gym.spec(env_id).kwargs["name"])
    assert fingerprint(gym.make(env_id)) == fingerprint(PDEEnv(packaged))


@pytest.mark.dolfinx
def test_edits_to_a_form_that_is_assembled_at_every_step_and_to_the_sensors_are_seen():
    import ufl
    from dolfinx import fem

    def switched(threshold=50.0, until=0.455, rate=1.0, **changes):
        def form(y, v, w):
            y_0, t_0, k = (fem.Constant(w.mesh, value) for value in (threshold, until, rate))
            loss = ufl.conditional(y > y_0, y, 0) + ufl.conditional(w.t < t_0, k * ufl.tanh(y), 0)
            return diffusion(y, v, w) + loss * v * ufl.dx

        return fingerprint(PDEEnv(heat(form=form, **changes)))

    edits = [{}, {"threshold": 50.05}, {"until": 0.465}, {"rate": 1.0001}, {"sensors": [0.3]}, {"sensors": [0.301]}]
    found = [switched(**edit) for edit in edits]
    assert len(set(found)) == len(edits) and switched() == found[0]


@pytest.mark.dolfinx
def test_a_constant_in_a_costs_functional_is_seen():
    from ufl import dx

    costs = [Cost(functional=lambda y, w, c=c: (y**4 + c * (1 + w.x[0])) * dx) for c in (1, 2)]
    assert len({fingerprint(PDEEnv(heat(cost=cost))) for cost in costs}) == 2
