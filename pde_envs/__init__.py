"""Gymnasium environments for the control of PDEs, each with its optimal controller as the yardstick."""

import copyreg

import lazy_loader

from pde_envs.pickling import reduce_problem
from pde_envs.problem import Problem
from pde_envs.registration import register_standard_problems

# The names in __init__.pyi load on first use, so that `import pde_envs` costs little more than `import gymnasium`.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

copyreg.pickle(Problem, reduce_problem)
register_standard_problems()
