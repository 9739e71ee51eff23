"""A finite element space whose nodes are ordered by position, and the places in it."""

from functools import cached_property
from typing import Any

import basix
import numpy as np
import ufl
from dolfinx import fem, geometry, mesh, plot
from scipy import sparse

from pde_envs.assembly.compiler import compiled
from pde_envs.assembly.meshes import build_mesh
from pde_envs.discrete.nodes import nodal_values, position_keys
from pde_envs.discrete.operators import Indices
from pde_envs.problem import Array, Place, box_limits, check_node_count

BOX_TOLERANCE = 1e-9


class Space:
    """Node i here is DOLFINx's degree of freedom `dofs[i]`, and its degree of freedom j is node `nodes[j]`."""

    def __init__(self, description: Any, degree: int) -> None:
        self.tagged = build_mesh(description)
        self.mesh = self.tagged.mesh
        self.degree, self.dimension = degree, self.mesh.topology.dim
        self.functions = fem.functionspace(self.mesh, ("Lagrange", degree))
        check_node_count(self.functions.dofmap.index_map.size_local, self.dimension, "the mesh")
        self.trial, self.test = ufl.TrialFunction(self.functions), ufl.TestFunction(self.functions)

        points = self.functions.tabulate_dof_coordinates()[:, : self.mesh.geometry.dim]
        self.dofs = np.lexsort(position_keys(points))
        self.nodes = np.argsort(self.dofs)
        self.coordinates = points[self.dofs]
        self.cell_nodes = self.nodes[self.functions.dofmap.list]
        self.cells = np.arange(len(self.cell_nodes), dtype=np.int32)
        for dimension in (self.dimension - 1, self.dimension):
            self.mesh.topology.create_connectivity(dimension, self.dimension)
        self.boundary = mesh.exterior_facet_indices(self.mesh.topology)

    # Assembly

    def constant(self, value: float) -> Any:
        """A number that can change without a new compilation."""
        return fem.Constant(self.mesh, float(value))

    def matrix(self, form: Any) -> sparse.csr_array:
        matrix = sparse.csr_array(fem.assemble_matrix(compiled(fem.form, form)).to_scipy())[self.dofs][:, self.dofs]
        matrix.sort_indices()
        return matrix

    def vector(self, form: Any) -> Array:
        return fem.assemble_vector(compiled(fem.form, form)).array[self.dofs]

    @cached_property
    def mass(self) -> sparse.csr_array:
        return self.matrix(self.trial * self.test * ufl.dx)

    def quadrature(self, degree: int) -> tuple[Array, Array]:
        """A cell's basis functions at the points of a rule, and each cell's weights for those points."""
        points, weights = basix.make_quadrature(self.mesh.basix_cell(), degree)
        volumes = compiled(fem.Expression, abs(ufl.JacobianDeterminant(self.mesh)), points).eval(self.mesh, self.cells)
        return self._basis_at(points), volumes.reshape(len(self.cells), -1) * weights

    def evaluation_matrix(self, sensors: Array) -> sparse.csr_array:
        """The matrix that maps nodal values to the values at the given points."""
        points = np.pad(sensors, ((0, 0), (0, 3 - sensors.shape[1])))
        tolerance = BOX_TOLERANCE * np.ptp(self.coordinates)
        tree = geometry.bb_tree(self.mesh, self.dimension, padding=tolerance)
        candidates = geometry.compute_collisions_points(tree, points)
        shape = self.mesh.geometry
        matrix = sparse.lil_array((len(points), len(self.coordinates)))
        for row, point in enumerate(points):
            cells = candidates.links(row)
            # DOLFINx's own collision test has an absolute tolerance, which is wrong for very small domains.
            distances = geometry.squared_distance(self.mesh, self.dimension, cells, np.tile(point, (len(cells), 1)))
            if not len(cells) or distances.min() > tolerance**2:
                raise ValueError(f"sensor {row + 1} at {sensors[row].tolist()} lies outside the domain")
            cell = cells[distances.argmin()]
            corners = shape.x[shape.dofmaps[0][cell], : shape.dim]
            reference_point = shape.cmaps[0].pull_back(sensors[row : row + 1], corners)
            matrix[row, self.cell_nodes[cell]] = self._basis_at(reference_point)[0]
        return matrix.tocsr()

    def vtk_cells(self) -> tuple[str, Indices]:
        connections = plot.vtk_mesh(self.functions)[0].reshape(len(self.cells), -1)[:, 1:]
        return self.mesh.topology.cell_name(), self.nodes[connections]

    def _basis_at(self, reference_points: Any) -> Array:
        return self.functions.element.basix_element.tabulate(0, reference_points)[0, :, :, 0]

    # Places

    def shape_of(self, place: Any, points: Array, name: str) -> Array:
        """A function's values at the points, or a closed box's indicator."""
        if callable(place):
            return nodal_values(name, place, points)
        limits = box_limits(name, place)
        if len(limits) != points.shape[1]:
            raise ValueError(f"{name} must have one pair (low, high) for each of the mesh's {points.shape[1]} axes")
        tolerance = BOX_TOLERANCE * min(1, np.ptp(self.coordinates))
        return ((points >= limits[:, 0] - tolerance) & (points <= limits[:, 1] + tolerance)).all(axis=1).astype(float)

    def cells_in(self, place: Place, name: str) -> Indices:
        return self._entities_in(place, name, self.dimension, self.cells)

    def facets_in(self, place: Place, name: str) -> Indices:
        return self._entities_in(place, name, self.dimension - 1, self.boundary)

    def nodes_on(self, entities: Any, *, facets: bool = False) -> Indices:
        return self.nodes[fem.locate_dofs_topological(self.functions, self.dimension - facets, entities)]

    def integral(self, integrand: Any, entities: Indices, *, facets: bool = False) -> Any:
        """The integral over some cells, or over some facets, which may lie on the boundary or inside."""
        if not facets:
            return integrand * self._measure("dx", entities)
        outer = np.isin(entities, self.boundary)
        pieces = [(integrand, "ds", entities[outer]), (ufl.avg(integrand), "dS", entities[~outer])]
        return sum(term * self._measure(kind, part) for term, kind, part in pieces if len(part))

    def _measure(self, kind: str, entities: Indices) -> Any:
        tags = mesh.meshtags(self.mesh, self.dimension - (kind != "dx"), entities, 1)
        return ufl.Measure(kind, self.mesh, subdomain_id=1, subdomain_data=tags)

    def tag_number(self, tag: Any, name: str, dimension: int) -> int:
        names = {label: number for (owner, label), number in self.tagged.names.items() if owner == dimension}
        numbers = [number for owner, number in self.tagged.parts if owner == dimension]
        if (number := names.get(tag, tag)) not in numbers:
            kind = "cell" if dimension == self.dimension else "facet"
            raise ValueError(f"{name}: the mesh has no {kind} tag {tag!r}; it has {[*names, *numbers] or 'none'}")
        return number

    def integration_domain(self, integral_type: str, entities: Indices, tag: Any) -> Indices:
        """The entities of a `dx(tag)`, `ds(tag)` or `dS(tag)`, as DOLFINx's assembler takes them."""
        if not len(entities):
            raise ValueError(f"the form integrates over tag {tag!r}, which marks nothing")
        if integral_type == "exterior_facet" and not len(entities := np.intersect1d(entities, self.boundary)):
            raise ValueError(
                f"tag {tag!r} lies inside the domain, where ds integrates over nothing: "
                "write dS, with ufl.avg(y) and ufl.avg(v)"
            )
        if integral_type == "interior_facet" and not len(entities := np.setdiff1d(entities, self.boundary)):
            raise ValueError(f"tag {tag!r} lies on the boundary, where dS integrates over nothing: write ds")
        self.mesh.topology.create_connectivity(self.dimension, self.dimension - 1)
        return fem.compute_integration_domains(getattr(fem.IntegralType, integral_type), self.mesh.topology, entities)

    def _entities_in(self, place: Place, name: str, dimension: int, candidates: Any) -> Indices:
        """The entities with a tag, or the candidates whose midpoints lie in a box or satisfy a function."""
        if isinstance(place, (str, int, np.integer)):
            return self.tagged.parts[dimension, self.tag_number(place, name, dimension)]
        midpoints = mesh.compute_midpoints(self.mesh, dimension, candidates)[:, : self.mesh.geometry.dim]
        entities = candidates[self.shape_of(place, midpoints, name) != 0]
        if not len(entities):
            raise ValueError(f"{name} covers no part of the mesh")
        return entities
