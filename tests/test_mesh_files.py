import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import meshio
import numpy as np
import pytest
from helpers import flow, heat

from pde_envs import Flux, MeshFile, PDEEnv, rollout

pytestmark = pytest.mark.dolfinx

DATA = Path(__file__).parent / "data"
PLATE = Path(__file__).parents[1] / "examples" / "plate.msh"
# A unit square with a line of length 0.5 inside it, and a point and a line that are no part of it.
SQUARE = """
Point(1) = {0, 0, 0}; Point(2) = {1, 0, 0}; Point(3) = {1, 1, 0}; Point(4) = {0, 1, 0};
Point(5) = {0.25, 0.5, 0}; Point(6) = {0.75, 0.5, 0}; Point(7) = {3, 3, 3};
Line(1) = {1, 2}; Line(2) = {2, 3}; Line(3) = {3, 4}; Line(4) = {1, 4}; Line(5) = {5, 6}; Line(6) = {3, 7};
Curve Loop(1) = {1, 2, 3, -4}; Plane Surface(1) = {1}; Curve{5} In Surface{1};
Physical Curve(2) = {1, 2, 3, -4}; Physical Curve(3) = {1}; Physical Curve("wire", 4) = {5};
Physical Curve("steel", 5) = {2, 3}; Physical Curve("floor and wire", 6) = {1, 5};
Mesh.MeshSizeMax = 0.3;
"""
DOMAIN = 'Physical Surface("steel", 3) = {1};'


@pytest.fixture
def gmsh():
    import gmsh

    gmsh.initialize(readConfigFiles=False, interruptible=False)
    gmsh.option.setNumber("General.Terminal", 0)
    yield gmsh
    gmsh.finalize()


@pytest.fixture
def meshed(gmsh, tmp_path):
    def mesh(script):
        (tmp_path / "shape.geo").write_text(script + "\n")
        gmsh.open(str(tmp_path / "shape.geo"))
        gmsh.model.mesh.generate(3)
        gmsh.write(str(tmp_path / "shape.msh"))
        return tmp_path / "shape.msh"

    return mesh


@pytest.fixture
def without_hdf5(monkeypatch):
    """meshio imports h5py even to write inline numbers."""
    monkeypatch.setitem(sys.modules, "h5py", object())


def sizes(mesh, places, **changes):
    """The volume, area or length of each place."""
    return PDEEnv(heat(mesh=mesh, actuators=places, **changes)).operators.actuation.sum(axis=0)


@pytest.mark.parametrize("options", ["", "Mesh.MshFileVersion = 2.2;", "Mesh.SaveAll = 1; Mesh.Binary = 1;"])
def test_groups_may_overlap_be_unnamed_reverse_a_side_share_a_name_and_lie_inside(meshed, options):
    places = [Flux(2), Flux(3), "steel", Flux("steel"), Flux("wire"), Flux("floor and wire")]
    np.testing.assert_allclose(sizes(meshed(SQUARE + DOMAIN + options), places), [4, 1, 1, 2, 0.5, 1.5])


def test_each_measure_takes_the_tag_of_its_own_dimension_and_refuses_one_that_it_would_miss(meshed):
    from ufl import avg, dS, ds, dx

    def operators(form):
        return PDEEnv(heat(mesh=path, form=form, actuators=[Flux("wire")])).operators

    def form(y, v, w):
        return y * v * dx(w.tags["steel"]) + 10 * y * v * ds(w.tags["steel"]) + 100 * avg(y * v) * dS(w.tags["wire"])

    path = meshed(SQUARE + DOMAIN)
    heated = operators(form)
    assert heated.stiffness.sum() == pytest.approx(1 + 20 + 50)
    np.testing.assert_allclose(heated.coordinates[heated.actuation[:, 0] != 0, 1], 0.5)
    for message, wrong in {
        "'wire' lies inside the domain.* write dS": lambda y, v, w: y * v * ds(w.tags["wire"]),
        "2 lies on the boundary.* write ds": lambda y, v, w: avg(y * v) * dS(2),
        "no cell tag 'wire'": lambda y, v, w: y * v * dx(w.tags["wire"]),
    }.items():
        with pytest.raises(ValueError, match=message):
            operators(wrong)


@pytest.mark.parametrize("name", ["cube_4.2.msh", "cube_4.2_binary_partitioned.msh"])
def test_the_files_of_gmsh_5_are_read(name):
    np.testing.assert_allclose(sizes(DATA / name, ["solid", Flux("floor")]), [1, 1])


def test_format_2_keeps_each_element_s_group_though_all_are_in_one_entity(tmp_path):
    tags = {"gmsh:physical": [[1, 2]], "gmsh:geometrical": [[0, 0]]}
    mesh = meshio.Mesh([[0, 0], [1, 0], [0, 1], [2, 1]], [("triangle", [[0, 1, 2], [1, 3, 2]])], cell_data=tags)
    mesh.write(tmp_path / "two.msh", "gmsh22", binary=False)
    np.testing.assert_allclose(sizes(tmp_path / "two.msh", [1, 2]), [0.5, 1])


@pytest.mark.parametrize("suffix", ["msh", "xdmf"])
@pytest.mark.parametrize("axes", [[[1, 0, 0], [0, 0, 1]], [[1, 0, 0], [0, 0.8, 0.6]]], ids=["upright", "tilted"])
def test_a_flat_mesh_is_2d_in_any_plane(axes, suffix, tmp_path, without_hdf5):
    corners = np.array([[0.0, 0], [2, 0], [0, 1], [2, 1]])
    mesh = meshio.Mesh(corners @ axes + 7 * np.cross(*axes), [("triangle", [[0, 1, 2], [1, 3, 2]])])
    mesh.write(
        path := tmp_path / f"flat.{suffix}", **{"file_format": "gmsh"} if suffix == "msh" else {"data_format": "XML"}
    )
    np.testing.assert_allclose(PDEEnv(heat(mesh=path, actuators=[lambda x: 1])).coordinates, corners, atol=1e-12)


def test_inline_xdmf_keeps_curved_cells_and_the_tags_of_a_second_file(tmp_path, without_hdf5):
    plate = meshio.read(DATA / "curved_plate.msh", "gmsh")
    for kind in ("triangle6", "line3"):
        tags = {"tags": [plate.get_cell_data("gmsh:physical", kind)]}
        part = meshio.Mesh(plate.points, [(kind, plate.get_cells_type(kind))], cell_data=tags)
        part.write(tmp_path / f"{kind}.xdmf", data_format="XML")
    places = [plate.field_data["plate"][0], Flux(plate.field_data["hole"][0])]
    measured = sizes(MeshFile(tmp_path / "triangle6.xdmf", tmp_path / "line3.xdmf"), places, degree=2)
    np.testing.assert_allclose(measured, [2 - np.pi * 0.04, 2 * np.pi * 0.2], rtol=1e-3)


def test_a_mesh_without_its_domain_is_refused(meshed):
    with pytest.raises(ValueError, match="the domain needs one too"):
        sizes(meshed(SQUARE), [lambda x: 1])


@pytest.mark.parametrize(("version", "binary"), [(2.2, 0), (2.2, 1), (4.1, 0), (4.1, 1)])
def test_a_periodic_section_joins_the_sides(meshed, version, binary):
    options = f"Mesh.MshFileVersion = {version}; Mesh.Binary = {binary}; Mesh.MeshSizeMax = 0.1;"
    script = SQUARE.partition("Physical")[0] + DOMAIN + "Periodic Curve{2} = {4}; Periodic Curve{3} = {-1};" + options
    if version < 4:  # Gmsh then saves only the links between groups
        script += "Physical Curve(1) = {1, 2, 3, 4};"
    problem = heat(mesh=meshed(script), degree=2, actuators=[lambda x: 1], order=2)
    pde = PDEEnv(problem, initial_state=lambda x: np.sin(2 * np.pi * (x[0] + x[1])))
    np.testing.assert_allclose(pde.period, [1, 1])
    np.testing.assert_allclose(rollout(None, pde, steps=10).states[-1], np.exp(-0.08 * np.pi**2) * pde.state, atol=0.01)


def test_a_sector_joined_by_a_turn_carries_scalars_but_no_vectors(meshed):
    path = meshed("""
    Point(1) = {0, 0, 0}; Point(2) = {1, 0, 0}; Point(3) = {0, 1, 0};
    Line(1) = {1, 2}; Circle(2) = {2, 1, 3}; Line(3) = {1, 3}; Curve Loop(1) = {1, 2, -3}; Plane Surface(1) = {1};
    Periodic Curve{3} = {1} Rotate {{0, 0, 1}, {0, 0, 0}, Pi / 2}; Physical Surface(1) = {1}; Mesh.MeshSizeMax = 0.1;
    """)

    def harmonic(x):
        return ((x[0] + 1j * x[1]) ** 4).imag  # it crosses the straight sides with a slope

    pde = PDEEnv(heat(mesh=path, degree=2, dirichlet=harmonic, actuators=[lambda x: 1]), dt=1e4, horizon=2e4)
    np.testing.assert_allclose(rollout(None, pde).states[-1], harmonic(pde.coordinates.T), atol=1e-3)
    with pytest.raises(ValueError, match="shifted copies"):
        PDEEnv(flow(mesh=path))


def test_reading_a_mesh_runs_no_script_and_leaves_the_user_s_gmsh_and_signals_alone(gmsh, tmp_path):
    script = f'Printf("run") > "{tmp_path / "ran"}";\n'.encode()
    gmsh.model.add("mine")
    gmsh.model.occ.addDisk(0, 0, 0, 1, 1)
    gmsh.model.occ.synchronize()
    handler = signal.getsignal(signal.SIGINT)
    (tmp_path / "plate.msh").write_bytes(script + PLATE.read_bytes())
    (tmp_path / "plate.msh.opt").write_bytes(script)
    with ThreadPoolExecutor() as thread:
        assert thread.submit(sizes, tmp_path / "plate.msh", [Flux("left")]).result() == pytest.approx([1])
    assert not (tmp_path / "ran").exists() and signal.getsignal(signal.SIGINT) is handler
    assert gmsh.model.getCurrent() == "mine" and gmsh.model.getEntities(2) == [(2, 1)]


def test_a_missing_gmsh_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "gmsh", None)
    (tmp_path / "plate.msh").write_bytes(PLATE.read_bytes() + b"\n")
    with pytest.raises(ModuleNotFoundError, match=r"conda install .*python-gmsh"):
        sizes(tmp_path / "plate.msh", ["plate"])


def test_an_exported_p2_hexahedron_has_its_nodes_where_vtk_expects_them(tmp_path):
    from dolfinx import mesh
    from mpi4py import MPI

    cube = mesh.create_unit_cube(MPI.COMM_SELF, 1, 1, 1, mesh.CellType.hexahedron)
    run = rollout(None, PDEEnv(heat(mesh=cube, degree=2, actuators=[lambda x: 1])), steps=1)
    frame = meshio.read(tmp_path / ElementTree.parse(run.export(tmp_path / "cube")).find("*/DataSet").get("file"))
    nodes = frame.points[frame.get_cells_type("hexahedron27")[0]]
    edges = [(0, 1), (1, 2), (2, 3), (3, 0), (4, 5), (5, 6), (6, 7), (7, 4), (0, 4), (1, 5), (2, 6), (3, 7)]
    diagonals = [(0, 7), (1, 6), (0, 5), (3, 6), (0, 2), (4, 6), (0, 6)]
    np.testing.assert_allclose(nodes[8:], nodes[edges + diagonals].mean(axis=1), atol=1e-12)
