"""Files: written whole or not at all, and refused by name when they cannot be read."""

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from boltons.fileutils import atomic_save

File = str | Path | io.BufferedIOBase


@contextmanager
def replacing(path: Path) -> Iterator[Any]:
    """A binary stream that takes the place of `path` once it is complete."""
    saver = atomic_save(os.path.realpath(path), overwrite_part=True)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with saver as stream:
            yield stream
    except OSError as error:
        with suppress(OSError):  # boltons leaves it when the last flush fails, as on a full disk
            os.unlink(saver.part_path)
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def write_text(path: Path, text: str) -> None:
    with replacing(path) as stream:
        stream.write(text.encode())


def write_csv(path: Path, columns: list[str], rows: Iterable[dict[str, Any]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_text(path, text.getvalue())


def writing(file: File, suffix: str) -> AbstractContextManager[Any]:
    """`replacing` for what SB3 takes as a file: a stream, or a name that gets `suffix` if it has none.

    The end of `Heat-nu0.1` is no suffix. But where a file has that very name, `load` would open it, so it is replaced.
    """
    if not isinstance(file, (str, os.PathLike)):
        return nullcontext(file)
    path = Path(file)
    has_suffix = re.fullmatch(r"\.[A-Za-z][A-Za-z0-9]*", path.suffix) or (path.suffix and path.is_file())
    return replacing(path if has_suffix and not path.is_dir() else Path(f"{file}.{suffix}"))


def check_version(file: File, version: int, newest: int) -> None:
    if version > newest:
        raise ValueError(f"{file} has format version {version}, newer than {newest}: upgrade sb3-hjdqn")
