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
    options = {"cache_dir": cache, "timeout": 1}
    with FileLock(cache / "lock"):
        try:
            return build(*arguments, jit_options=options)
        except TimeoutError:
            # Under the lock, a source without its marker is from a killed compile, for which DOLFINx waits in vain.
            for source in cache.glob("*.c"):
                if not source.with_suffix(".c.cached").exists():
                    source.unlink()
            return build(*arguments, jit_options=options)
