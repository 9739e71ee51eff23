"""DOLFINx's form compiler, made safe for parallel processes and for an environment that is not activated."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dolfinx import jit
from filelock import FileLock


def compiled(build: Callable[..., Any], *arguments: Any) -> Any:
    """Call `fem.form` or `fem.Expression`, one process at a time."""
    own_compiler = Path(sys.prefix, "bin", "cc")
    if "CC" not in os.environ and own_compiler.exists():
        os.environ["CC"] = str(own_compiler)
    cache = jit.get_options()["cache_dir"] / "pde_envs"
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / "lock"):
        # Under the lock, a source without its marker is from a killed compile, for which DOLFINx would wait in vain.
        names = set(os.listdir(cache))
        for name in names:
            if name.endswith(".c") and f"{name}.cached" not in names:
                (cache / name).unlink()
        return build(*arguments, jit_options={"cache_dir": cache})
