"""The operator files that the wheel carries, and the benchmarks that run on them."""

from dataclasses import dataclass, replace
from importlib import import_module
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pde_envs.env import PDEEnv
    from pde_envs.problem import Problem


def packaged_operators(name: str) -> Path:
    return Path(__file__).parent / "data" / f"{name.lower()}.npz"


def options_to_assemble(options: dict[str, Any]) -> dict[str, Any]:
    """Those that no operator file can serve."""
    from pde_envs.discrete.probes import are_probes

    names = ["cells", "nu", "actuators", *([] if are_probes(options.get("sensors")) else ["sensors"])]
    return {name: options[name] for name in names if options.get(name) is not None}


@dataclass(frozen=True)
class Benchmark:
    """A problem with settings of its own, and with starts on an attractor, which take long to find.

    So its files serve also where DOLFINx is installed. Other settings are assembled.
    """

    name: str  # of a module in `problems`, and of its function from the settings to a `Problem`
    defaults: dict[str, Any]  # of that function's settings
    packaged: list[dict[str, Any]]  # the settings that have a file

    def problem(self, settings: dict[str, Any]) -> Problem:
        return getattr(import_module(f"pde_envs.problems.{self.name}"), self.name)(**settings)

    def file(self, settings: dict[str, Any]) -> Path:
        return packaged_operators("_".join([self.name, *(f"{name}_{value}" for name, value in settings.items())]))

    def make(self, **options: Any) -> PDEEnv:
        from pde_envs.discrete.operators import Operators
        from pde_envs.env import PDEEnv
        from pde_envs.errors import require_dolfinx

        given = {name: value for name in self.defaults if (value := options.pop(name, None)) is not None}
        settings = {name: value for name, value in given.items() if not _is(value, self.defaults[name])}
        file, assembled = self._file_for(settings), options_to_assemble(options)
        if file and not assembled:
            return PDEEnv(file, **options)

        known = " or ".join(str(each or "its defaults") for each in self.packaged)
        require_dolfinx(f"The package has this problem with {known}. With {settings | assembled} it")
        problem = self.problem(settings)
        if file and assembled.keys() == {"sensors"}:  # they do not change the motion, so the packaged starts hold
            problem = replace(problem, sampler=Operators.load(file).sampler)
        return PDEEnv(problem, **options)

    def _file_for(self, settings: dict[str, Any]) -> Path | None:
        for each in self.packaged:
            if each.keys() == settings.keys() and all(_is(settings[name], value) for name, value in each.items()):
                return self.file(each)
        return None


def _is(given: Any, value: Any) -> bool:
    return isinstance(given, (Real, str)) and given == value
