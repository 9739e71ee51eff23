"""The only door to DOLFINx: it turns a `Problem` into sparse `Operators`."""

from typing import Any

import numpy as np
from scipy import sparse

from pde_envs.assembly.actuators import actuation, control_bounds
from pde_envs.assembly.boundary import DirichletValues
from pde_envs.assembly.costs import cost_operators
from pde_envs.assembly.equation import mass_matrix, spatial_operator
from pde_envs.assembly.outputs import picture_matrices
from pde_envs.assembly.parameters import Varying
from pde_envs.assembly.sensors import sensor_operators
from pde_envs.assembly.space import System
from pde_envs.discrete.operators import Operators, without_time_derivative
from pde_envs.discrete.terms import jacobian
from pde_envs.errors import restore_sigpipe
from pde_envs.problem import Problem

restore_sigpipe()


def assemble(problem: Problem) -> Operators:
    system = System(problem)
    layout = system.layout
    dirichlet = DirichletValues(system, problem)
    actuators = [actuation(system, each, number) for number, each in enumerate(problem.actuators, start=1)]
    low, high = control_bounds(problem.bounds, len(actuators))
    sensors = {} if problem.sensors is None else sensor_operators(system, problem.sensors)
    initial_state = layout.state("initial_state", problem.initial_state)

    varying = Varying()
    equation = spatial_operator(system, problem, varying)
    gram = sparse.block_diag([space.mass for space in system.spaces.values()], format="csr")
    equation["mass"] = gram if problem.mass is None else mass_matrix(system, problem, varying)
    # The rest of the assembly sees the parameters in the middle of their ranges.
    typical = equation | varying.equation_in_the_middle(problem, equation)
    constraints = without_time_derivative(layout, typical["mass"])
    cost = cost_operators(system, problem, constraints, varying)
    parameters = varying.parameters(problem, layout, equation | cost)

    for each in actuators:
        dirichlet.is_fixed |= each.fixes
    liftings = {each.name: each.profile * each.fixes for each in actuators}
    if constraints:
        stiffness, nonlinearity = typical["stiffness"], typical["nonlinearity"]
        whole = stiffness if nonlinearity is None else stiffness + jacobian(nonlinearity, initial_state, 0.0)
        dirichlet.pin_levels(constraints, whole, liftings, problem.horizon)
    for each in actuators:
        if each.load.any() and abs(each.load[~dirichlet.is_fixed]).max(initial=0) <= 1e-12 * abs(each.load).max():
            raise ValueError(f"{each.name} has no effect: it acts only where the state has Dirichlet values")
    lifting = np.column_stack([each[dirichlet.nodes] for each in liftings.values()])

    return Operators(
        components=system.sizes,
        coordinates=layout.coordinates,
        period=system.domain.period,
        **_drawing(system),
        pictures=picture_matrices(system, problem),
        gram=gram,
        **equation | cost | parameters.changes(parameters.middle),
        dirichlet_nodes=dirichlet.nodes,
        dirichlet_values=dirichlet.course(0.0),
        dirichlet_course=dirichlet.course if dirichlet.depend_on_time else None,
        actuation=np.column_stack([each.load for each in actuators]),
        lifting=lifting if lifting.any() else None,
        actuator_profiles=np.array([each.profile for each in actuators]),
        low=low,
        high=high,
        dt=problem.dt,
        horizon=problem.horizon,
        order=problem.order if problem.order is not None else 2 if problem.fields or problem.semi_implicit else 1,
        substeps=problem.substeps,
        semi_implicit=problem.semi_implicit,
        initial_state=initial_state,
        sampler=problem.sampler,
        **sensors,
        process_noise=problem.process_noise,
        measurement_noise=problem.measurement_noise,
    )


def _drawing(system: System) -> dict[str, Any]:
    """All components are drawn on the nodes of the highest degree, with both sides of a periodic domain."""
    finest = system.finest
    drawing = {"cell_type": system.domain.mesh.topology.cell_name(), "cell_nodes": finest.vtk_cells()}
    if len(system.spaces) > 1 or system.domain.seams:
        blocks = [space.interpolation_to(finest) for space in system.spaces.values()]
        drawing |= {"points": finest.points, "to_points": sparse.block_diag(blocks, format="csr")}
    return drawing
