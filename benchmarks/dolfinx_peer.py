"""The time step as a DOLFINx user would write it: the peer of the speed benchmark, and the tests' oracle."""

from types import SimpleNamespace

import numpy as np
import ufl
from dolfinx import fem, mesh
from dolfinx.fem.petsc import LinearProblem, NonlinearProblem

from pde_envs import PDEEnv
from pde_envs.assembly.compiler import compiled
from pde_envs.assembly.meshes import build_mesh


class DolfinxStepper:
    """Solves the weak form of the whole step. The solver is built once, and assembles and factorises at each step."""

    def __init__(self, problem, tolerance=1e-10):
        pde, domain = PDEEnv(problem), build_mesh(problem.mesh).mesh
        space, dimension = fem.functionspace(domain, ("Lagrange", problem.degree)), domain.topology.dim
        self.problem, self.profiles = problem, pde.actuator_profiles
        self.order = np.lexsort(space.tabulate_dof_coordinates().round(9).T)
        self.state, self.before, self.source = (fem.Function(space) for _ in range(3))
        self.context = SimpleNamespace(x=ufl.SpatialCoordinate(domain), nu=problem.nu, t=fem.Constant(domain, 0.0))

        is_linear = pde.operators.nonlinearity is None
        y, v = ufl.TrialFunction(space) if is_linear else self.state, ufl.TestFunction(space)
        form = ((y - self.before) / problem.dt - self.source) * v * ufl.dx + problem.form(y, v, self.context)
        walls = fem.locate_dofs_topological(space, dimension - 1, mesh.exterior_facet_indices(domain.topology))
        options = {"ksp_type": "preonly", "pc_type": "lu"}
        if not is_linear:
            options |= dict.fromkeys(["snes_rtol", "snes_atol", "snes_stol"], tolerance)
        shared = {"u": self.state, "petsc_options_prefix": "peer_", "petsc_options": options}
        shared["bcs"] = [] if problem.dirichlet is None else [fem.dirichletbc(problem.dirichlet, walls, space)]
        solver, forms = (LinearProblem, ufl.system(form)) if is_linear else (NonlinearProblem, [form])
        self.solver = compiled(lambda **jit: solver(*forms, **shared, **jit))
        self.reset()

    def reset(self):
        self.state.interpolate(self.problem.initial_state)
        self.context.t.value = 0.0

    def step(self, control):
        """The next state, in the order of `PDEEnv.state`."""
        self.before.x.array[:], self.source.x.array[self.order] = self.state.x.array, control @ self.profiles
        self.context.t.value += self.problem.dt
        self.solver.solve()
        return self.state.x.array[self.order]
