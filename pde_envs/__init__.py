"""Gymnasium environments for the control of PDEs, each with its optimal controller as the yardstick."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pde_envs.registration import register, register_standard_problems

if TYPE_CHECKING:
    from pde_envs.env import PDEEnv
    from pde_envs.errors import SolverError
    from pde_envs.problem import Cost, Flux, Grid, MeshFile, Problem
    from pde_envs.trajectory import Trajectory, rollout

# Loaded on first use, so that `import pde_envs` costs little more than `import gymnasium`.
_HOMES = {
    **dict.fromkeys(["Cost", "Flux", "Grid", "MeshFile", "Problem"], "problem"),
    **dict.fromkeys(["Trajectory", "rollout"], "trajectory"),
    "PDEEnv": "env",
    "SolverError": "errors",
}

__all__ = ["Cost", "Flux", "Grid", "MeshFile", "PDEEnv", "Problem", "SolverError", "Trajectory", "register", "rollout"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pde_envs' has no attribute {name!r}")
    return getattr(import_module(f"pde_envs.{_HOMES[name]}"), name)


register_standard_problems()
