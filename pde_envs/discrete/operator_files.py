"""The operator file: a `.npz` of plain arrays, and every upgrade of an older one.

A field of `Operators` that a file lacks takes its default. If a new field has none that suits the older files, or a
field's meaning changes, add a step to `UPGRADES`.
"""

import os
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from boltons.fileutils import atomic_save
from scipy import sparse

Contents = dict[str, Any]  # of arrays, sparse matrices, numbers, text and further contents
T = TypeVar("T")

# Entry i turns the contents of version i + 1 into those of the next.
UPGRADES: list[Callable[[Contents], Contents]] = []
FORMAT_VERSION = len(UPGRADES) + 1

SPARSE_PARTS = ("data", "indices", "indptr", "shape")


def write(path: str | os.PathLike[str], contents: Contents) -> None:
    arrays = _flattened({"format_version": FORMAT_VERSION, **contents})
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with atomic_save(os.path.realpath(path), overwrite_part=True) as file:
        np.savez_compressed(file, **arrays)


def read(path: str | os.PathLike[str], build: Callable[[Contents], T]) -> T:
    """Call `build` on the file's contents, upgraded to the current version."""
    with open(path, "rb") as file:
        try:
            contents = _nested(dict(np.load(file, allow_pickle=False)))
            version = int(contents.pop("format_version"))
            if version <= FORMAT_VERSION:
                for upgrade in UPGRADES[version - 1 :]:
                    contents = upgrade(contents)
                return build(contents)
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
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
