"""What a user states. Plain data, which imports nothing else of this package and needs no DOLFINx."""

from pde_envs.problem.checks import Array
from pde_envs.problem.devices import Average, Dirichlet, Flux, Point, Source
from pde_envs.problem.domain import Grid, MeshFile, Place, box_limits, check_node_count
from pde_envs.problem.fields import Field
from pde_envs.problem.starts import Attractor, Sampler
from pde_envs.problem.statement import Cost, Problem

__all__ = [
    "Array",
    "Attractor",
    "Average",
    "Cost",
    "Dirichlet",
    "Field",
    "Flux",
    "Grid",
    "MeshFile",
    "Place",
    "Point",
    "Problem",
    "Sampler",
    "Source",
    "box_limits",
    "check_node_count",
]
