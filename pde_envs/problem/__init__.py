"""What a user states. Plain data, which imports nothing else of this package and needs no DOLFINx."""

from pde_envs.problem.checks import Array
from pde_envs.problem.domain import Grid, MeshFile, Place, box_limits, check_node_count
from pde_envs.problem.statement import Cost, Flux, Problem, Sampler

__all__ = ["Array", "Cost", "Flux", "Grid", "MeshFile", "Place", "Problem", "Sampler", "box_limits", "check_node_count"]
