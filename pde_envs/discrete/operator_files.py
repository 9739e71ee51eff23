"""The operator file: a `.npz` of plain arrays, and every upgrade of an older one.

A field of `Operators` that a file lacks takes its default. If a new field has none that suits the older files, or a
field's meaning changes, add a step to `UPGRADES`.
"""

import os
import zipfile
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from boltons.fileutils import atomic_save
from scipy import sparse

from pde_envs.discrete.formulas import ZERO, symbol, to_arrays

Contents = dict[str, Any]  # of arrays, sparse matrices, numbers, text and further contents


def _with_fields(contents: Contents) -> Contents:
    """Version 1 had one scalar field, and as its only nonlinear term `∫ g(y) v dx` for a polynomial g."""
    nodes, dimension = contents["coordinates"].shape
    contents |= {"components": {"y": nodes}, "period": np.zeros(dimension), "gram": contents["mass"]}
    if "sensors" in contents:
        contents["sensor_components"] = {"y": len(contents["sensors"])}
    if reaction := contents.get("nonlinearity"):
        g = ZERO
        for coefficient in reaction["coefficients"][::-1]:
            g = g * symbol("y0") + coefficient
        integral = {"integrand": to_arrays(g * symbol("v0")), "weights": reaction["weights"]}
        integral |= {"nodes": {"0": reaction["cell_nodes"]}, "bases": {"0": reaction["basis"][None]}}
        contents["nonlinearity"] = {"0": integral}
    return contents


def _unchanged(contents: Contents) -> Contents:
    """Version 3 only adds what version 2 could not hold."""
    return contents


# Entry i turns the contents of version i + 1 into those of the next.
UPGRADES: list[Callable[[Contents], Contents]] = [_with_fields, _unchanged]
FORMAT_VERSION = len(UPGRADES) + 1

SPARSE_PARTS = ("data", "indices", "indptr", "shape")


def write(path: str | os.PathLike[str], contents: Contents) -> None:
    arrays = _flattened({"format_version": FORMAT_VERSION, **contents})
    saver = atomic_save(os.path.realpath(path), overwrite_part=True)
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with saver as file:
            np.savez_compressed(file, **arrays)
    except OSError as error:
        with suppress(OSError):  # boltons leaves it when the last flush fails, as on a full disk
            os.unlink(saver.part_path)
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def read[T](path: str | os.PathLike[str], build: Callable[[Contents], T]) -> T:
    """Call `build` on the file's contents, upgraded to the current version."""
    with open(path, "rb") as file:
        try:
            contents = _nested(dict(np.load(file, allow_pickle=False)))
            version = int(contents.pop("format_version"))
            if version <= FORMAT_VERSION:
                for upgrade in UPGRADES[version - 1 :]:
                    contents = upgrade(contents)
                return build(contents)
        except (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is not an operator file, or it is damaged") from error
    raise ValueError(f"{path} has format version {version}, newer than {FORMAT_VERSION}: upgrade sb3-hjdqn")


def _flattened(contents: Mapping[str, Any], prefix: str = "") -> Contents:
    arrays: Contents = {}
    for name, value in contents.items():
        if sparse.issparse(value):
            value = {part: getattr(value.tocsr(), part) for part in SPARSE_PARTS}
        if isinstance(value, Mapping):
            arrays |= _flattened(value, f"{prefix}{name}.")
        elif value is not None:
            arrays[prefix + name] = value
    return arrays


def _nested(arrays: Contents) -> Any:
    if arrays.keys() == set(SPARSE_PARTS):
        matrix = sparse.csr_array((arrays["data"], arrays["indices"], arrays["indptr"]), shape=tuple(arrays["shape"]))
        matrix.check_format()
        return matrix
    contents: Contents = {}
    for key, array in arrays.items():
        name, _, rest = key.partition(".")
        if rest:
            contents.setdefault(name, {})[rest] = array
        else:
            contents[name] = array if array.ndim else array.item()
    return {name: _nested(value) if isinstance(value, dict) else value for name, value in contents.items()}
