import pickle
import tracemalloc
from pathlib import Path
from xml.etree import ElementTree

import gymnasium as gym
import numpy as np
import pytest
from helpers import QUICK, diffusion, heat
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

import pde_envs
from pde_envs import Cost, Flux, Grid, MeshFile, PDEEnv, rollout
from pde_envs.optimal import ControlSequence, optimum
from sb3_hjdqn import HJDQN
from sb3_hjdqn.experiments import score

pytestmark = pytest.mark.dolfinx

PLATE = Path(__file__).parents[1] / "examples" / "plate.msh"
DATA = Path(__file__).parent / "data"
SQUARE = Grid([(0, 1), (0, 1)], 8)


def steady_state(problem, control):
    pde = PDEEnv(problem, dt=1e4, horizon=5e4)
    return pde.coordinates, rollout(ControlSequence(np.array([control])), pde).states[-1]


def tagged_square(cell_type="triangle"):
    """Cell tag 7 is the left half, and facet tag 3 the right side."""
    from dolfinx import mesh
    from mpi4py import MPI

    domain = mesh.create_unit_square(MPI.COMM_SELF, 6, 6, getattr(mesh.CellType, cell_type))
    cells = mesh.locate_entities(domain, 2, lambda x: x[0] < 0.51)
    facets = mesh.locate_entities_boundary(domain, 1, lambda x: x[0] > 0.99)
    return domain, mesh.meshtags(domain, 2, cells, 7), mesh.meshtags(domain, 1, np.sort(facets), 3)


def test_non_zero_dirichlet_values_and_a_source_give_the_exact_parabola():
    from ufl import dx

    problem = heat(
        form=lambda y, v, w: diffusion(y, v, w) - 0.2 * v * dx, dirichlet={"left": 1, "right": lambda x: 3 * x[0]}
    )
    x, state = steady_state(problem, [0, 0])
    np.testing.assert_allclose(state, 1 + 3 * x[:, 0] - x[:, 0] ** 2, atol=1e-9)


@pytest.mark.parametrize("where", ["right", 2, [(1, 1), (0, 1)], lambda x: x[0] > 0.999])
def test_a_flux_feeds_in_its_control_times_the_length_of_its_boundary(where):
    pde = PDEEnv(heat(mesh=SQUARE, actuators=[Flux(where)], initial_state=0))
    run = rollout(ControlSequence(np.array([[2.0]])), pde)
    length = 1 if isinstance(where, (str, int)) else 1 + 1 / 8  # a nodal shape reaches half a facet round each corner
    assert (pde.operators.mass @ run.states[-1]).sum() == pytest.approx(2 * 0.5 * length)


def test_robin_and_neumann_conditions_give_the_exact_line():
    from ufl import ds

    def form(y, v, w):
        return diffusion(y, v, w) + 4 * (y - 1) * v * ds(w.tags["left"]) - 0.5 * v * ds(2)

    x, state = steady_state(heat(mesh=SQUARE, form=form, actuators=[Flux("right")]), [1.5])
    np.testing.assert_allclose(state, 1 + 2 / 4 + 2 / 0.1 * x[:, 0], atol=1e-8)


def test_the_cost_is_the_integral_over_its_region():
    cost = Cost(state=2, gradient=3, control=[0.5, 4], target=lambda x: x[0], region=(0, 0.5))
    pde = PDEEnv(heat(cost=cost, degree=2, initial_state=lambda x: x[0] + x[0] ** 2))
    pde.reset()
    assert pde.step([2, 1])[1] == pytest.approx(-0.01 * (2 * 0.5**5 / 5 + 3 * 4 * 0.5**3 / 3 + 0.5 * 4 + 4))


@pytest.mark.parametrize("route", ["dolfinx", "quadrilaterals", "pickled", "xdmf", "two xdmf files"])
def test_a_mesh_arrives_with_its_tags(route, tmp_path):
    from dolfinx.io import XDMFFile

    description = domain, cells, facets = tagged_square("quadrilateral" if route == "quadrilaterals" else "triangle")
    if "xdmf" in route:
        cells.name, facets.name = "cells", "facets"
        for name, tags in [("mesh", [cells] if "two" in route else [cells, facets]), ("facets", [facets])]:
            with XDMFFile(domain.comm, tmp_path / f"{name}.xdmf", "w") as file:
                file.write_mesh(domain)
                for each in tags:
                    file.write_meshtags(each, domain.geometry)
        description = MeshFile(tmp_path / "mesh.xdmf", tmp_path / "facets.xdmf" if "two" in route else None)
    problem = heat(mesh=description, actuators=[7, Flux(3)], cost=Cost(region=7))
    operators = PDEEnv(pickle.loads(pickle.dumps(problem)) if route == "pickled" else problem).operators
    np.testing.assert_allclose(operators.actuation.sum(axis=0), [0.5, 1])
    np.testing.assert_allclose(operators.coordinates[:, 0] @ operators.actuation, [0.125, 1])
    assert operators.state_cost.sum() == pytest.approx(0.5)


def test_a_gmsh_file_keeps_its_names_and_its_hole(tmp_path):
    windows_copy = tmp_path / "my plate.MSH"
    windows_copy.write_bytes(PLATE.read_bytes().replace(b"\n", b"\r\n"))
    for path in (PLATE, str(windows_copy)):
        pde = PDEEnv(heat(mesh=path, actuators=["plate", Flux("hole")]))
        np.testing.assert_allclose(pde.operators.actuation.sum(axis=0), [2 - np.pi * 0.04, 2 * np.pi * 0.2], rtol=0.01)
        assert pde.grid_shape is None and pde.coordinates.shape[1] == 2


def test_a_curved_mesh_in_gmshs_old_format_keeps_its_circle():
    pde = PDEEnv(heat(mesh=DATA / "curved_plate.msh", degree=2, actuators=["plate", Flux("hole")]))
    np.testing.assert_allclose(pde.operators.actuation.sum(axis=0), [2 - np.pi * 0.04, 2 * np.pi * 0.2], rtol=1e-3)


def test_a_facet_of_a_binary_3d_mesh_may_be_in_two_groups():
    from ufl import ds

    def form(y, v, w):
        return y * v * ds(w.tags["walls"]) + 10 * y * v * ds(w.tags["lid"]) + 100 * y * v * ds

    operators = PDEEnv(
        heat(mesh=DATA / "cube.msh", form=form, actuators=["solid", Flux("walls"), Flux("lid")])
    ).operators
    np.testing.assert_allclose(operators.actuation.sum(axis=0), [1, 6, 1])
    assert operators.stiffness.sum() == pytest.approx(6 + 10 + 600)


@pytest.mark.parametrize("size", [1, 1e-6])
def test_sensors_read_the_finite_element_function_between_the_nodes(size):
    points = size * np.array([[0.13, 0.77], [1, 1], [0.5, 0.01]])
    grid = Grid([(0, size), (0, size)], 4)
    pde = PDEEnv(
        heat(mesh=grid, degree=2, actuators=[lambda x: 1], initial_state=lambda x: x[0] * x[1] / size**2),
        sensors=points,
    )
    np.testing.assert_allclose(pde.reset()[0], points.prod(axis=1) / size**2, rtol=1e-6)


def test_the_observation_ends_with_the_time_if_the_form_depends_on_it():
    from ufl import dx

    pde = PDEEnv(heat(form=lambda y, v, w: diffusion(y, v, w) + w.t * y * v * dx))
    assert pde.reset()[0][-1] == 0
    pde.step([0, 0])
    np.testing.assert_allclose(pde.step([0, 0])[0], [*pde.state, 0.02], rtol=1e-6)
    assert [pde.step([0, 0])[2:4] for _ in range(48)] == [(False, False)] * 47 + [(True, True)]


def test_a_sampler_draws_each_start_from_the_seeded_generator():
    pde = PDEEnv(heat(sampler=lambda x, rng: rng.normal() * x[0]))
    assert pde.reset(seed=5)[0][-1] == pytest.approx(np.random.default_rng(5).normal())


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_one_registration_reaches_worker_processes(method):
    from ufl import dx

    def form(y, v, w):
        return diffusion(y, v, w) + y * y.dx(0) * v * dx

    pde_envs.register(env_id := f"Own-{method}-v0", heat(mesh=tagged_square(), form=form, actuators=[Flux(3)]), nu=0.3)
    workers = make_vec_env(env_id, 1, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": method})
    here = gym.make(env_id)
    workers.reset(), here.reset()
    np.testing.assert_allclose(workers.step(np.ones((1, 1)))[0][0], here.step([1])[0], atol=1e-6)
    workers.close()


@pytest.mark.parametrize(
    ("mesh", "degree", "cell_type"),
    [(Grid((0, 1), 5), 2, "CURVE"), (SQUARE, 1, "TRIANGLE"), (Grid([(0, 1)] * 3, 2), 2, "TETRAHEDRON")],
)
def test_an_exported_trajectory_reads_back(mesh, degree, cell_type, tmp_path):
    import meshio

    run = rollout(None, PDEEnv(heat(mesh=mesh, degree=degree, actuators=[lambda x: 1])), steps=4)
    frames = ElementTree.parse(run.export(tmp_path / "a & b", every=2)).findall("Collection/DataSet")
    assert [float(frame.get("timestep")) for frame in frames] == [0, 0.02, 0.04]
    last = meshio.read(tmp_path / frames[-1].get("file"))
    np.testing.assert_array_equal(last.point_data["state"], run.states[-1])
    assert last.cells[0].type == f"VTK_LAGRANGE_{cell_type}"


def bad_forms():
    import ufl

    return {
        "systems of PDEs": lambda y, v, w: [y * v * ufl.dx, y * v * ufl.dx],
        "scalar: systems": lambda y, v, w: y[0] * v[1] * ufl.dx,
        "no other trial": lambda y, v, w: ufl.TrialFunction(v.ufl_function_space()) * v * ufl.dx,
        "must return a UFL form": lambda y, v, w: y * v,
        "linear in the test function": lambda y, v, w: y * v * v * ufl.dx,
        "does not depend on the state": lambda y, v, w: v * ufl.dx,
        "no facet tag 9": lambda y, v, w: y * v * ufl.ds(9),
        "no tag 'inlet'": lambda y, v, w: y * v * ufl.ds(w.tags["inlet"]),
    }


def test_a_form_of_the_wrong_kind_is_named():
    for message, form in bad_forms().items():
        with pytest.raises(ValueError, match=message):
            PDEEnv(heat(form=form))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actuators": [(0.2, 0.4), (0.51, 0.52)]}, r"actuator 2 \(\(0.51, 0.52\)\) covers no node"),
        ({"actuators": [Flux((0.2, 0.4))]}, "covers no node of the boundary"),
        ({"actuators": [Flux("left")], "dirichlet": 0}, "has no effect"),
        ({"actuators": [[(0, 1), (0, 1)]]}, "for each of the mesh's 1 axes"),
        ({"actuators": ["heater"]}, "no cell tag 'heater'"),
        ({"dirichlet": {"top": 0}}, "no facet tag 'top'; it has .*'left'"),
        ({"sensors": [0.5, 1.2]}, r"sensor 2 at \[1.2\] lies outside"),
        ({"mesh": PLATE, "actuators": ["plate"], "sensors": [(0.8, 0.5)]}, "sensor 1 .* lies outside"),
        ({"bounds": (1, -1)}, "bounds must be"),
        ({"cost": Cost(control=[1, 2, 3])}, "each of the 2 actuators"),
        ({"initial_state": lambda x: x}, "initial_state must give one value"),
        ({"mesh": "missing.msh"}, "missing.msh does not exist"),
        ({"mesh": 5}, "mesh must be"),
    ],
)
def test_a_mistake_in_a_problem_is_named_when_the_environment_is_made(changes, message):
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
        PDEEnv(heat(**changes))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("cut.msh", PLATE.read_bytes()[:9000]),
        ("text.msh", b"Point(1) = {0, 0, 0};"),
        ("bad.xdmf", b"<Xdmf"),
        ("a.stl", b""),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_mesh_is_named(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"cannot read the mesh .*{name}"):
        PDEEnv(heat(mesh=tmp_path / name))


def test_a_controller_trained_on_sensors_runs_on_a_finer_mesh():
    sensors = np.linspace(-0.94, 0.94, 16)
    model = HJDQN("PDECnnPolicy", gym.make("PDE-Lin1D-v0", sensors=sensors), seed=0).learn(10_000)
    assert score(model, gym.make("PDE-Lin1D-v0", sensors=sensors, cells=800)).cost_ratio < 1.1


def test_a_fine_mesh_needs_no_dense_square_matrix():
    env = gym.make("PDE-Lin2D-v0", cells=128, horizon=0.5)
    tracemalloc.start()
    HJDQN("PDECnnPolicy", env, **QUICK).learn(200)
    best = optimum(env)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert best.feedback is not None
    np.testing.assert_allclose(best.trajectory.controls[0, 4], -8.6367, rtol=0.2)  # as on the standard mesh
    assert peak < 129**4 * 8 / 10
