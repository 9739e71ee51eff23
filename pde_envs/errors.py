"""The solver's error, and the one for a missing DOLFINx."""

from importlib.util import find_spec
from typing import Any


class SolverError(ArithmeticError):
    """A time step has no solution that the solver can find, or the state has blown up."""

    trajectory: Any = None  # the steps before the failure, if it happened in `rollout`


def has_dolfinx() -> bool:
    return find_spec("dolfinx") is not None


def require_dolfinx(purpose: str) -> None:
    if not has_dolfinx():
        raise ModuleNotFoundError(
            f"{purpose} needs DOLFINx, which pip cannot install. Run "
            "`conda install -c conda-forge fenics-dolfinx c-compiler`, or `make env` in a checkout of sb3-hjdqn.",
            name="dolfinx",
        )
