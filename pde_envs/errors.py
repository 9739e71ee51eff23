"""The solver's error, and the one for a DOLFINx that is missing or unfit."""

import signal
import threading
from typing import Any

import numpy as np

INSTALL_COMMAND = "conda install -c conda-forge fenics-dolfinx=0.11 'petsc=*=real*' python-gmsh c-compiler"


class SolverError(ArithmeticError):
    """A time step has no solution that the solver can find, or the state has blown up."""

    trajectory: Any = None  # the steps before the failure, if it happened in `rollout`


def restore_sigpipe() -> None:
    """DOLFINx starts PETSc, which aborts the process on SIGPIPE. With Python's handler, it outlives a lost peer."""
    if hasattr(signal, "SIGPIPE") and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGPIPE, signal.getsignal(signal.SIGPIPE))


def _dolfinx_obstacle() -> str | None:
    try:
        import dolfinx
    except ImportError as error:
        return "which pip cannot install" if error.name == "dolfinx" else f"but it fails to load ({error})"
    restore_sigpipe()
    if [int(part) for part in dolfinx.__version__.split(".")[:2]] < [0, 11]:
        return f"version 0.11 or later, but {dolfinx.__version__} is installed"
    if (numbers := np.dtype(dolfinx.default_scalar_type)) != np.float64:
        return f"built for real numbers in float64, but the installed one is built for {numbers}"
    return None


def has_dolfinx() -> bool:
    """Whether a DOLFINx is installed that can assemble problems."""
    return _dolfinx_obstacle() is None


def require_dolfinx(purpose: str) -> None:
    if obstacle := _dolfinx_obstacle():
        raise ModuleNotFoundError(
            f"{purpose} needs DOLFINx, {obstacle}. Run `{INSTALL_COMMAND}`, or `make env` in a checkout of sb3-hjdqn.",
            name="dolfinx",
        )
