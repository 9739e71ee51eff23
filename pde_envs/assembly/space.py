"""Finite element spaces, numbered as the state is: one scalar component, and the system of them all."""

from functools import cached_property
from typing import Any

import basix.ufl
import numpy as np
import ufl
from dolfinx import fem, plot
from scipy import sparse

from pde_envs.assembly.compiler import compiled
from pde_envs.assembly.domain import Domain
from pde_envs.assembly.periodic import first_of_joined
from pde_envs.discrete.layout import Layout
from pde_envs.discrete.nodes import Indices, position_keys
from pde_envs.problem import Array, Problem, check_node_count


class Numbered:
    """A function space of DOLFINx whose degree of freedom j is our entry `entries[j]`. Periodic nodes share one."""

    def __init__(self, functions: Any, entries: Indices) -> None:
        self.functions, self.entries, self.size = functions, entries, int(entries.max()) + 1
        self.trial, self.test = ufl.TrialFunction(functions), ufl.TestFunction(functions)

    def matrix(self, form: Any) -> sparse.csr_array:
        matrix = fem.assemble_matrix(compiled(fem.form, form)).to_scipy().tocoo()
        places = self.entries[matrix.row], self.entries[matrix.col]
        return sparse.csr_array((matrix.data, places), shape=(self.size, self.size))

    def vector(self, form: Any) -> Array:
        return np.bincount(self.entries, fem.assemble_vector(compiled(fem.form, form)).array)


class Space(Numbered):
    """Scalar Lagrange elements, with their nodes ordered by position."""

    def __init__(self, domain: Domain, degree: int) -> None:
        self.domain, self.degree = domain, degree
        functions = fem.functionspace(domain.mesh, ("Lagrange", degree))
        check_node_count(functions.dofmap.index_map.size_local, domain.dimension, "the mesh")
        points = functions.tabulate_dof_coordinates()[:, : domain.axes]
        order = np.lexsort(position_keys(points))
        # `points` has both sides of a periodic domain, and `coordinates` only the first.
        self.points, self._ranks = points[order], np.argsort(order)
        first: Indices = np.arange(len(points))
        if domain.seams:
            pairs = np.hstack([seam.pairs(functions, points) for seam in domain.seams])
            first = first_of_joined(self._ranks[pairs], len(points))
        kept, node_of_point = np.unique(first, return_inverse=True)
        super().__init__(functions, node_of_point[self._ranks].astype(np.int32))
        self.coordinates = self.points[kept]
        self.cell_nodes = self.entries[functions.dofmap.list]
        self.element = functions.element.basix_element

    @cached_property
    def mass(self) -> sparse.csr_array:
        return self.matrix(self.trial * self.test * ufl.dx)

    @property
    def cell_points(self) -> Indices:
        """Each cell's `points`, in DOLFINx's order."""
        return self._ranks[self.functions.dofmap.list]

    def mass_on(self, entities: Indices, *, facets: bool = False) -> sparse.csr_array:
        return self.matrix(self.domain.integral(self.trial * self.test, entities, facets=facets))

    def nodes_on(self, entities: Any, *, facets: bool = False) -> Indices:
        dofs = fem.locate_dofs_topological(self.functions, self.domain.dimension - facets, entities)
        return np.unique(self.entries[dofs])

    def evaluation_matrix(self, located: list[tuple[int, Array]]) -> sparse.csr_array:
        """The matrix that maps nodal values to the values at points that the domain has located."""
        cells, points = zip(*located, strict=True)
        return self._matrix_of(np.array(cells), self._basis_at(np.vstack(points)))

    def interpolation_to(self, other: Space) -> sparse.csr_array:
        """The matrix that maps nodal values to the values at the other space's `points`."""
        _, first = np.unique(other.cell_points, return_index=True)
        cells, local = np.divmod(first, other.cell_nodes.shape[1])
        matrix = self._matrix_of(cells, self._basis_at(other.element.points).round(14)[local])
        matrix.eliminate_zeros()
        return matrix

    def vtk_cells(self) -> Indices:
        """Each cell's `points`, in VTK's order."""
        return self._ranks[plot.vtk_mesh(self.functions)[0].reshape(len(self.cell_nodes), -1)[:, 1:]]

    def _basis_at(self, reference_points: Any) -> Array:
        return self.element.tabulate(0, reference_points)[0, :, :, 0]

    def _matrix_of(self, cells: Indices, basis: Array) -> sparse.csr_array:
        rows = np.repeat(np.arange(len(cells)), basis.shape[1])
        return sparse.csr_array((basis.ravel(), (rows, self.cell_nodes[cells].ravel())), shape=(len(cells), self.size))


class System(Numbered):
    """All of a problem's components, as one mixed space of scalar ones."""

    def __init__(self, problem: Problem) -> None:
        self.domain = domain = Domain(problem.mesh)
        degrees = problem.component_degrees(domain.axes)
        of_degree = {degree: Space(domain, degree) for degree in set(degrees.values())}
        self.spaces = {name: of_degree[degree] for name, degree in degrees.items()}
        self.finest = of_degree[max(of_degree)]
        self.sizes = {name: space.size for name, space in self.spaces.items()}
        check_node_count(sum(self.sizes.values()), domain.dimension, "the mesh")
        self.layout = Layout(self.sizes, np.vstack([space.coordinates for space in self.spaces.values()]))
        self._has_names = problem.fields is not None
        if any(map(self.layout.is_vector, self.layout.fields)) and not all(seam.is_shift for seam in domain.seams):
            raise ValueError("a vector field needs periodic sides that are shifted copies, not turned or mirrored ones")

        if len(self.spaces) == 1:
            super().__init__(self.finest.functions, self.finest.entries)
            return
        mixed = basix.ufl.mixed_element([space.functions.ufl_element() for space in self.spaces.values()])
        functions = fem.functionspace(domain.mesh, mixed)
        entries = np.empty(functions.dofmap.index_map.size_local, np.int32)
        for index, name in enumerate(self.spaces):
            entries[functions.sub(index).dofmap.list] = self.cell_entries(name)
        super().__init__(functions, entries)

    def matrix(self, form: Any) -> sparse.csr_array:
        matrix = super().matrix(form)
        if len(self.spaces) > 1:  # DOLFINx couples every component to every other
            matrix.eliminate_zeros()
        return matrix

    def cell_entries(self, component: str) -> Indices:
        return self.layout.slices[component].start + self.spaces[component].cell_nodes

    def space_of(self, field: str | None, what: str) -> Space:
        return self.spaces[self.layout.components(field, what)[0]]

    def as_fields(self, function: Any) -> Any:
        """A function of the mixed space as a form sees it: a scalar, or a tuple of the fields."""
        if not self._has_names:
            return function
        parts = {name: function[index] if len(self.spaces) > 1 else function for index, name in enumerate(self.spaces)}
        return tuple(
            ufl.as_vector([parts[each] for each in components]) if self.layout.is_vector(name) else parts[name]
            for name, components in self.layout.fields.items()
        )

    def scattered(self, values: dict[str, Array]) -> Array:
        """A vector like the state, which is zero but for the given components."""
        return np.concatenate([values.get(name, np.zeros(size)) for name, size in self.sizes.items()])
