"""The time step as a DOLFINx user would write it: the peer of the speed benchmarks, and the tests' oracle."""

from types import SimpleNamespace

import basix.ufl
import numpy as np
import ufl
from dolfinx import fem
from dolfinx.fem.petsc import LinearProblem, NonlinearProblem
from scipy.sparse.linalg import spsolve

from pde_envs import PDEEnv, Point
from pde_envs.assembly.compiler import compiled
from pde_envs.assembly.mesh_sources import build_mesh

GAMMA = 1 - 0.5**0.5


class DolfinxStepper:
    """Solves the weak form of each stage. The solver is built once, and assembles and factorises at each solve.

    It takes scalar fields of one degree on a domain that is not periodic. The start, the actuators' shapes and the
    Dirichlet nodes come from our own environment.
    """

    def __init__(self, problem, tolerance=1e-10):
        self.operators = operators = PDEEnv(problem).operators
        domain = build_mesh(problem.mesh).mesh
        element, count = basix.ufl.element("Lagrange", domain.basix_cell(), problem.degree), len(operators.components)
        space = fem.functionspace(domain, basix.ufl.mixed_element([element] * count) if count > 1 else element)
        parts = [space.sub(index).collapse() for index in range(count)] if count > 1 else [(space, None)]
        orders = [np.lexsort(part.tabulate_dof_coordinates().round(9).T) for part, _ in parts]
        self.order = (
            orders[0]
            if count == 1
            else np.concatenate([np.ravel(dofs)[order] for (_, dofs), order in zip(parts, orders, strict=True)])
        )
        self.profiles = operators.actuator_profiles * operators.actuation.any(axis=0)[:, None]
        for index, actuator in enumerate(problem.actuators):
            if isinstance(actuator, Point):  # UFL has no point source: this function has the same load
                self.profiles[index] = spsolve(operators.gram, operators.actuation[:, index])

        self.state, self.before, self.source, self.wall = (fem.Function(space) for _ in range(4))
        self.context = w = SimpleNamespace(x=ufl.SpatialCoordinate(domain), nu=problem.nu, t=fem.Constant(domain, 0.0))
        self.length = problem.dt / problem.substeps
        is_linear = operators.nonlinearity is None
        y, v = ufl.TrialFunction(space) if is_linear else self.state, ufl.TestFunction(space)
        fields = ufl.split if count > 1 else lambda function: function
        rate = (y - self.before) / (self.length * (GAMMA if operators.order == 2 else 1))
        form = ufl.inner(rate, v) * ufl.dx if problem.mass is None else problem.mass(rate, fields(v), w)
        form += problem.form(fields(y), fields(v), w) - ufl.inner(self.source, v) * ufl.dx
        self.fixed = self.order[operators.dirichlet_nodes]
        options = {"ksp_type": "preonly", "pc_type": "lu"}
        if not is_linear:
            options |= dict.fromkeys(["snes_rtol", "snes_atol", "snes_stol"], tolerance)
        shared = {"u": self.state, "petsc_options_prefix": "peer_", "petsc_options": options}
        shared["bcs"] = [fem.dirichletbc(self.wall, np.sort(self.fixed).astype(np.int32))] if len(self.fixed) else []
        solver, forms = (LinearProblem, ufl.system(form)) if is_linear else (NonlinearProblem, [form])
        self.solver = compiled(lambda **jit: solver(*forms, **shared, **jit))
        functional = problem.cost.functional
        self.functional = functional and compiled(fem.form, functional(fields(self.state), w))
        self.reset()

    def reset(self, start=None):
        self.state.x.array[self.order] = self.operators.initial_state if start is None else start
        self.wall.x.array[self.fixed], self.time = self.operators.dirichlet_values, 0.0

    def step(self, control):
        """The next state, in the order of `PDEEnv.state`. Of the cost, only a functional is computed."""
        operators, state = self.operators, self.state.x.array
        self.cost = self.functional and fem.assemble_scalar(self.functional)
        self.source.x.array[self.order] = control @ self.profiles
        if operators.lifting is not None:
            self.wall.x.array[self.fixed] = operators.dirichlet_values + operators.lifting @ control
        for _ in range(operators.substeps):
            self.before.x.array[:] = state
            if operators.order == 2:
                self._solve(self.time + GAMMA * self.length)
                self.before.x.array[:] += (1 - GAMMA) / GAMMA * (state - self.before.x.array)
            self.time += self.length
            self._solve(self.time)
        return state[self.order]

    def _solve(self, time):
        self.context.t.value = time
        self.solver.solve()
