from .env import PDEEnv
from .errors import SolverError
from .problem import Attractor, Average, Cost, Dirichlet, Field, Flux, Grid, MeshFile, Point, Problem, Source
from .registration import register
from .trajectory import Trajectory, rollout

__all__ = [
    "Attractor",
    "Average",
    "Cost",
    "Dirichlet",
    "Field",
    "Flux",
    "Grid",
    "MeshFile",
    "PDEEnv",
    "Point",
    "Problem",
    "SolverError",
    "Source",
    "Trajectory",
    "register",
    "rollout",
]
