"""Where the algorithm meets the environments: scoring, the report, rl-zoo3 and the `hjdqn` command."""

import sys
from types import ModuleType
from typing import Any

import lazy_loader

# The names of __init__.pyi are loaded on first use, so that `hjdqn --help` is quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


class _Package(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        """Importing the package `report` would put it in the place of the function."""
        super().__setattr__(name, value.report if name == "report" and isinstance(value, ModuleType) else value)


sys.modules[__name__].__class__ = _Package
