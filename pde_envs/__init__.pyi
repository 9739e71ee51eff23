from .env import PDEEnv
from .errors import SolverError
from .problem import Cost, Flux, Grid, MeshFile, Problem
from .registration import register
from .trajectory import Trajectory, rollout

__all__ = ["Cost", "Flux", "Grid", "MeshFile", "PDEEnv", "Problem", "SolverError", "Trajectory", "register", "rollout"]
