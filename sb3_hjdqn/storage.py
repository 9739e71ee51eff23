"""Model and replay buffer files: written whole or not at all, and refused by name when they cannot be read."""

import io
import json
import os
import pickle
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from boltons.fileutils import atomic_save
from stable_baselines3.common.save_util import load_from_pkl

from sb3_hjdqn.buffers import HeldReplayBuffer

FORMAT_VERSION = 1

File = str | Path | io.BufferedIOBase


@contextmanager
def writing(file: File, suffix: str) -> Iterator[Any]:
    """A stream that takes the place of `file` once it is complete. As in SB3, a name without a suffix gets one."""
    if not isinstance(file, (str, os.PathLike)):
        yield file
        return
    path = Path(file) if Path(file).suffix else Path(f"{file}.{suffix}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_save(os.path.realpath(path), overwrite_part=True) as stream:
        yield stream


def model_file(file: File) -> File:
    """The file to load, checked to be a whole HJDQN model that this release can read."""
    if isinstance(file, (str, os.PathLike)) and not os.path.isfile(file) and os.path.isfile(f"{file}.zip"):
        file = f"{file}.zip"
    try:
        with zipfile.ZipFile(file) as archive:
            if archive.testzip() is not None:
                raise zipfile.BadZipFile("a checksum is wrong")
            version = json.loads(archive.read("data"))["format_version"]
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
        raise ValueError(f"{file} is not an HJDQN model, or it is damaged") from error
    if version > FORMAT_VERSION:
        raise ValueError(f"{file} has format version {version}, newer than {FORMAT_VERSION}: upgrade sb3-hjdqn")
    return file


def read_replay_buffer(file: File) -> HeldReplayBuffer:
    try:
        buffer = load_from_pkl(file)
    except (pickle.UnpicklingError, EOFError, ValueError) as error:
        raise ValueError(f"cannot read the replay buffer {file}: {error}") from error
    if not isinstance(buffer, HeldReplayBuffer):
        raise ValueError(f"{file} is not a replay buffer of HJDQN, but a {type(buffer).__name__}")
    return buffer
