"""How a `Problem` reaches another process, although it holds lambdas and perhaps a DOLFINx mesh."""

import pickle
from typing import Any

import cloudpickle

from pde_envs.problem import Grid, MeshFile, Problem


def reduce_problem(problem: Problem) -> tuple[Any, ...]:
    mesh = problem.mesh
    if not isinstance(mesh, (Grid, MeshFile)):
        from pde_envs.assembly.mesh_sources import portable

        mesh = portable(mesh)
    try:
        return _restore_problem, (cloudpickle.dumps({**vars(problem), "mesh": mesh}),)
    except TypeError as error:
        raise TypeError(
            "this problem cannot be pickled, because its functions hold objects that cannot be "
            f"({error}). Create DOLFINx functions and constants inside the form, on `w.mesh`."
        ) from error


def _restore_problem(payload: bytes) -> Problem:
    return Problem(**pickle.loads(payload))
