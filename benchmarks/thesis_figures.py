"""The thesis's Riccati figures, from its equations and as its code has them: `python benchmarks/thesis_figures.py`."""

from itertools import product

import numpy as np
from dolfinx import fem, mesh
from harness import table
from mpi4py import MPI
from scipy import linalg
from ufl import TestFunction, TrialFunction, as_vector, dot, dx, grad

H, DISCOUNT_RATE = 0.01, 1e-3
THIRDS = [(0.1, 0.3), (0.4, 0.6), (0.7, 0.9)]


class Plant:
    """`M ẏ = A y + B u` as dense matrices, with the coefficients interpolated as the author does."""

    def __init__(self, domain, boxes, start, steps):
        space = fem.functionspace(domain, ("P", 1))
        x, y, v = space.tabulate_dof_coordinates()[:, : domain.geometry.dim], TrialFunction(space), TestFunction(space)

        def nodal(values):
            function = fem.Function(space)
            function.x.array[:] = values
            return function

        transport = nodal(np.sin(x[:, 0])) * y * v + y * dot(as_vector([nodal(axis) for axis in x.T]), grad(v))
        forms = y * v, dot(grad(y), grad(v)), transport
        self.mass, stiffness, transport = (fem.assemble_matrix(fem.form(form * dx)).to_dense() for form in forms)
        inside = [((x > box[:, 0] - 1e-9) & (x < box[:, 1] + 1e-9)).all(axis=1) for box in np.array(boxes)]
        self.a, self.b = -0.01 * stiffness - transport, self.mass @ np.transpose(inside)
        self.edge = (np.isclose(x, x.min()) | np.isclose(x, x.max())).any(axis=1)
        self.inner, self.start, self.steps = np.ix_(~self.edge, ~self.edge), start(x), steps
        self.weights = np.diag(self.edge / 2)  # the author's cost has the identity on the boundary
        self.weights[self.inner] = stiffness[self.inner] / 2

    def gain(self, scale):
        """Of Riccati feedback for `scale` times A, from the Hamiltonian's stable subspace."""
        a, b = (linalg.solve(self.mass[self.inner], each) for each in (scale * self.a[self.inner], self.b[~self.edge]))
        a -= DISCOUNT_RATE / 2 * np.eye(len(a))
        vectors = linalg.schur(np.block([[a, -2 * b @ b.T], [-self.weights[self.inner], -a.T]]), sort="lhp")[1]
        return 2 * b.T @ linalg.solve(vectors[: len(a), : len(a)].T, vectors[len(a) :, : len(a)].T).T

    def figures(self, gain, holds_boundary):
        """J, and the thesis's norm."""
        system, states, cost = self.mass - H * self.a, [self.start], 0
        if holds_boundary:
            system[self.edge] = np.eye(len(system))[self.edge]
        factors = linalg.lu_factor(system)
        for _ in range(self.steps):
            y, u = states[-1], -gain @ states[-1][~self.edge]
            cost += H * (y @ self.weights @ y + u @ u / 2)
            states.append(linalg.lu_solve(factors, (self.mass @ y + H * self.b @ u) * ~self.edge))
        total = np.sum(states, axis=0)[~self.edge]
        return f"{cost:.4f}", f"{np.sqrt(H * total @ self.mass[self.inner] @ total):.5f}"


if __name__ == "__main__":
    line, square = mesh.create_interval(MPI.COMM_SELF, 200, [-1, 1]), mesh.create_unit_square(MPI.COMM_SELF, 32, 32)
    plants = {
        "Lin1D": Plant(line, [[(-0.7, -0.4)], [(-0.2, 0.2)], [(0.4, 0.7)]], lambda x: x[:, 0] ** 2 + 4, 200),
        "Lin2D": Plant(square, list(product(THIRDS, THIRDS)), lambda x: 3 * np.sin(np.pi * x).prod(axis=1), 500),
    }
    rows = []
    for name, plant in plants.items():
        rows.append([name, "Riccati, by the equations", *plant.figures(plant.gain(1), True)])
        rows.append([name, "Riccati, as the code has it", *plant.figures(gain := plant.gain(H), False)])
        rows.append([name, "No control, as the code has it", *plant.figures(0 * gain, False)])
    table(["Problem", "Controller", "J", "The thesis's norm"], rows)
