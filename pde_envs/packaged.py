"""The operator files that the wheel carries, and the benchmarks that run on them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from importlib import import_module
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pde_envs.env import PDEEnv
    from pde_envs.problem import Problem

ASSEMBLY_OPTIONS = ("cells", "nu", "actuators", "sensors")


def packaged_operators(name: str) -> Path:
    return Path(__file__).parent / "data" / f"{name.lower()}.npz"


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
        from pde_envs.discrete.sensors import are_points, with_probes
        from pde_envs.env import PDEEnv
        from pde_envs.errors import require_dolfinx

        given = {name: value for name in self.defaults if (value := options.pop(name, None)) is not None}
        settings = {name: value for name, value in given.items() if not _is(value, self.defaults[name])}
        in_space = {name: options[name] for name in ASSEMBLY_OPTIONS if options.get(name) is not None}
        if not in_space and (file := self._file_for(settings)):
            return PDEEnv(file, **options)
        if in_space.keys() == {"sensors"} and are_points(in_space["sensors"]) and (file := self._file_for(settings)):
            return PDEEnv(with_probes(Operators.load(file), options.pop("sensors")), **options)

        known = " or ".join(str(each or "its defaults") for each in self.packaged)
        require_dolfinx(f"The package has this problem with {known}. With {settings | in_space} it")
        problem = self.problem(settings)
        # Sensors do not change the motion, so the packaged starts still hold.
        if in_space.keys() <= {"sensors"} and (file := self._file_for(_without_sensors(settings))):
            problem = replace(problem, sampler=Operators.load(file).sampler)
        return PDEEnv(problem, **options)

    def _file_for(self, settings: dict[str, Any]) -> Path | None:
        for each in self.packaged:
            if each.keys() == settings.keys() and all(_is(settings[name], value) for name, value in each.items()):
                return self.file(each)
        return None


def _is(given: Any, value: Any) -> bool:
    return isinstance(given, (Real, str)) and given == value


def _without_sensors(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name != "sensors"}
