import copy
import pickle

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import heat, wave
from stable_baselines3.common.vec_env import DummyVecEnv

from pde_envs import Attractor, Cost, PDEEnv, rollout
from pde_envs.optimal import optimum
from pde_envs.vector import PDEVecEnv

pytestmark = pytest.mark.dolfinx
ufl = pytest.importorskip("ufl")
RANGES = {"k": (0.1, 0.5), "goal": (1, 2)}


def conduction(y, v, k, x):
    return (k * y.dx(0) * v.dx(0) + (y - 1) * v) * ufl.dx


FORMS = {
    "affine in k": conduction,
    "not affine in k": lambda y, v, k, x: (
        (ufl.exp(-k * x) * y.dx(0) * v.dx(0) - v / k) * ufl.dx + k**2 * y * v * ufl.ds
    ),
    "nonlinear": lambda y, v, k, x: conduction(y, v, k, x) + ufl.sin(k * y) * v * ufl.dx,
    "linear, left to DOLFINx": lambda y, v, k, x: conduction(y, v, ufl.bessel_J(0, k * x), x),
    "nonlinear, left to DOLFINx": lambda y, v, k, x: conduction(y, v, 1, x) + ufl.bessel_J(1, k * y) * v * ufl.dx,
}


def uncertain(form=conduction, **changes):
    own = {"parameters": RANGES, "observed": ["goal"], "cost": Cost(target="goal")}
    return heat(form=lambda y, v, w: form(y, v, w.k, w.x[0]), **own | changes)


def known(k, goal, form=conduction, **changes):
    """The same without parameters: DOLFINx assembles it, with k as the constant nu."""
    return heat(form=lambda y, v, w: form(y, v, w.nu, w.x[0]), nu=k, **{"cost": Cost(target=goal)} | changes)


def steps_of(pde, count=5):
    """The states and rewards that follow, under some control."""
    return [np.append(pde.step([1, -2])[1], pde.state) for _ in range(count)]


@pytest.fixture(scope="module")
def operators():
    return PDEEnv(uncertain()).operators


@pytest.mark.parametrize("kind", FORMS)
def test_each_draw_steps_as_the_problem_with_those_numbers_and_compiles_nothing(kind, monkeypatch):
    pde = PDEEnv(uncertain(FORMS[kind]))
    for seed in range(2):
        with monkeypatch.context() as patch:
            patch.setattr("dolfinx.jit.ffcx_jit", None)
            drawn = pde.reset(seed=seed)[1]["parameters"]
            copies = [pde]
        copies += [copy.deepcopy(pde), pickle.loads(pickle.dumps(pde))] * seed
        expected = steps_of(PDEEnv(known(**drawn, form=FORMS[kind])))
        for each in copies:
            np.testing.assert_allclose(steps_of(each), expected, rtol=1e-8)
    assert pde.operators.is_linear_quadratic == ("nonlinear" not in kind)


def test_the_mass_and_the_functional_take_parameters():
    """k y_t = −y, so each step divides a uniform state by 1 + dt/k. The functional is goal·∫y⁴."""
    pde = PDEEnv(
        uncertain(
            lambda y, v, k, x: y * v * ufl.dx,
            mass=lambda y, v, w: w.k * y * v * ufl.dx,
            cost=Cost(state=0, functional=lambda y, w: w.goal * y**4 * ufl.dx),
            initial_state=3.0,
        )
    )
    k, goal = pde.reset(seed=0)[1]["parameters"].values()
    assert pde.step([0, 0])[1] == pytest.approx(-0.01 * goal * 81)
    np.testing.assert_allclose(pde.state, 3 / (1 + 0.01 / k))


def test_draws_follow_the_seed_and_fill_their_ranges(operators):
    pde = PDEEnv(operators)
    draws = [pde.reset(seed=seed)[1]["parameters"] for seed in range(40)]
    assert pde.reset(seed=3)[1]["parameters"] == draws[3] == pde.parameters != pde.reset()[1]["parameters"]
    assert pde.parameter_ranges == RANGES
    for name, (low, high) in RANGES.items():
        shares = np.sort([(draw[name] - low) / (high - low) for draw in draws])
        assert shares[0] >= 0 and shares[-1] <= 1 and abs(shares - np.linspace(0, 1, 40)).max() < 0.2


def test_only_observed_parameters_are_seen_and_the_time_stays_last():
    pde = PDEEnv(uncertain(dirichlet=lambda x, t: t, sensors=[0.5]))
    goal = pde.reset(seed=0)[1]["parameters"]["goal"]
    observation = pde.step([0, 0])[0]
    assert pde.observation_layout["scalars"] == {"goal": 1, "time": 2} and observation in pde.observation_space
    np.testing.assert_allclose(observation[1:], [goal, 0.01])


def test_make_fixes_a_parameter_for_good_and_reset_for_one_episode(operators):
    pde = PDEEnv(operators, parameters={"k": 0.7, "goal": (5, 6)})
    assert pde.parameter_ranges == {"k": (0.7, 0.7), "goal": (5, 6)}
    assert pde.reset(options={"parameters": {"k": 0.2, "goal": 9}})[1]["parameters"] == {"k": 0.2, "goal": 9}
    np.testing.assert_allclose(steps_of(pde), steps_of(PDEEnv(known(0.2, 9))))
    k, goal = pde.reset()[1]["parameters"].values()
    assert k == 0.7 and 5 <= goal <= 6


def test_fixing_a_parameter_keeps_the_seeds_other_draws_and_noise(operators):
    pde = PDEEnv(operators, measurement_noise=1.0, initial_state="random")
    np.testing.assert_array_equal(pde.reset(seed=1)[0], pde.reset(seed=1, options={"parameters": {"k": 3}})[0])


def test_the_optimum_is_that_of_the_episodes_draw(operators):
    pde = PDEEnv(operators)
    for seed in range(2):
        drawn = pde.reset(seed=seed)[1]["parameters"]
        rollout(None, pde, steps=1)
        assert optimum(pde).cost == pytest.approx(optimum(PDEEnv(known(**drawn))).cost, rel=1e-8)


def test_a_schedule_moves_the_set_point_without_adding_a_clock(operators):
    def schedule(t):
        return 1 if t < 0.025 else 4

    pde = pickle.loads(pickle.dumps(PDEEnv(operators, parameters={"k": 0.2, "goal": schedule})))
    moving = PDEEnv(known(0.2, lambda x, t: schedule(t)))
    pde.reset()
    assert optimum(pde).cost == pytest.approx(optimum(moving).cost)
    steps = [pde.step([1, -2]) for _ in range(50)]
    np.testing.assert_allclose([step[1] for step in steps], [moving.step([1, -2])[1] for _ in range(50)])
    assert [step[0][-1] for step in steps[:4]] == [1, 1, 4, 4] and pde.parameters["goal"] == 4
    assert steps[-1][2:4] == (False, True)
    assert pde.observation_space == PDEEnv(operators).observation_space == PDEEnv(pde.operators).observation_space


def test_set_parameters_changes_the_rest_of_an_episode(operators):
    pde, after = PDEEnv(operators), PDEEnv(known(0.3, 7))
    pde.reset(seed=0)
    pde.step([0, 0])
    pde.set_parameters(k=0.3, goal=7)
    after.reset(options={"state": pde.state})
    np.testing.assert_allclose(steps_of(pde), steps_of(after))
    assert pde.step([0, 0])[0][-1] == 7 and pde.reset()[0][-1] <= 2


def test_a_set_point_goes_by_field():
    pde = PDEEnv(wave(parameters={"a": 2}, cost=Cost(target={"y": 5.0, "s": "a"})), parameters={"a": 3})
    np.testing.assert_array_equal(pde.operators.target, np.repeat([5, 3], 41))


@pytest.mark.parametrize("kind", ["not affine in k", "nonlinear"])
def test_an_operator_file_keeps_the_ranges_and_not_the_draw(kind, tmp_path):
    pde = PDEEnv(uncertain(FORMS[kind]))
    pde.reset(options={"parameters": {"k": 9, "goal": lambda t: t}})
    pde.operators.save(tmp_path / "uncertain.npz")
    stored = PDEEnv(tmp_path / "uncertain.npz")
    np.testing.assert_equal(stored.reset(seed=1), pde.reset(seed=1))
    np.testing.assert_array_equal(steps_of(stored), steps_of(pde))


@pytest.mark.parametrize("fixed", [{}, {"k": 0.2, "goal": 3}])
def test_a_batch_has_the_draws_and_the_steps_of_single_environments(operators, fixed):
    def make():
        return PDEEnv(operators, parameters=fixed, horizon=0.03, process_noise=0.1)

    runs = []
    for batch in (PDEVecEnv(make(), 3), DummyVecEnv([make] * 3)):
        batch.seed(0)
        batch.reset()
        runs.append([np.column_stack(batch.step(np.ones((3, 2)))[:3]) for _ in range(7)])
    np.testing.assert_allclose(*runs, rtol=1e-6)
    assert len(np.unique(np.array(runs[0])[:, :, -3])) == (1 if fixed else 9)


@pytest.mark.filterwarnings("ignore::UserWarning")  # advice on unbounded spaces
def test_gymnasiums_checker_passes(operators):
    check_env(PDEEnv(operators), skip_render_check=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"parameters": RANGES | {"k": (2, 1)}}, "'k' must be a number or .low, high."),
        ({"parameters": RANGES | {"k": (0, np.inf)}}, "'k' contains NaN or infinity"),
        ({"parameters": RANGES | {"t": 1}}, "name must be an identifier other than"),
        ({"parameters": RANGES | {"nu": 1}}, "set nu=None"),
        ({"parameters": RANGES | {"idle": 1}}, "'idle' has no effect"),
        ({"parameters": {"goal": 1}}, "w has no 'k'"),
        ({"parameters": ["k"]}, "must map names to ranges"),
        ({"observed": "goal"}, "observed must be a list"),
        ({"observed": ["gaol"]}, "observed: there is no parameter 'gaol'"),
        ({"cost": Cost(target="gaol")}, "target: there is no parameter 'gaol'"),
        ({"form": lambda y, v, k, x: np.exp(k) * y * v * ufl.dx}, "ufl.exp for exp"),
        ({"mass": lambda y, v, w: (y + w.k) * v * ufl.dx}, "every term of mass must be linear"),
        ({"sampler": Attractor(settle=1, spacing=1, count=1)}, "neither on time nor on parameters"),
    ],
)
def test_a_mistake_in_the_statement_is_named(changes, message):
    with pytest.raises((ValueError, AttributeError), match=message):
        PDEEnv(uncertain(**changes))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"kk": 1}, "no parameter 'kk'; the problem has .'k', 'goal'."),
        ({"k": np.nan}, "'k' contains NaN"),
        ({"k": "1"}, "'k' must be a number"),
        ({"k": 0}, "NaN or infinite"),
        ({"k": lambda t: t}, "only a set-point can follow a schedule"),
        ({"goal": lambda t: None}, "the schedule of 'goal' at t = 0"),
        ([1, 2], "must map names to values"),
    ],
)
def test_a_wrong_value_is_named_and_leaves_the_episode_as_it_was(values, message):
    pde = PDEEnv(uncertain(FORMS["not affine in k"]))
    drawn = pde.reset(seed=0)[1]["parameters"]
    with pytest.raises(ValueError, match=message):
        pde.reset(options={"parameters": values})
    with pytest.raises(ValueError, match=message):
        PDEEnv(pde.operators, parameters=values)
    assert pde.parameters == drawn
