"""The version of each kind of stored file, and every upgrade of an older one."""

import base64
import json
import math
import os
import sys
import warnings
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

from sb3_hjdqn.defaults import LEARNING_RATE
from sb3_hjdqn.storage import File, check_version

Record = dict[str, Any]

# Models. Version 2 added `resume_search` and the encoder's switch. Version 3 has a calibration and an observer.
# Version 4 may hold a local Q, or have learned from logs.

MODEL_VERSION = 4
OBSERVER_ARRAYS, ENCODER_ARRAYS = ("centre", "scale", "basis"), ("cells", "sources", "weights")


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
    check_version(file, version, MODEL_VERSION)
    return file


def stand_ins(file: File, given: Record) -> Record:
    """SB3's `custom_objects` for functions that another Python stored as bytecode, which would crash this one.

    :param given: The user's own replacements.
    """
    with zipfile.ZipFile(file) as archive:
        if f"Python: {sys.version_info.major}.{sys.version_info.minor}." in archive.read("system_info.txt").decode():
            return {}
        data = json.loads(archive.read("data"))
    pickled = {name: each.get(":serialized:", "") for name, each in data.items() if isinstance(each, dict)}
    foreign = {name for name, text in pickled.items() if b"CodeType" in base64.b64decode(text)}
    known = {"lr_schedule": None, "learning_rate": LEARNING_RATE} | given  # the first follows from the second
    if missing := sorted(foreign - known.keys()):
        raise ValueError(f"{file} holds code from another version of Python: pass {missing} again in custom_objects")
    if "learning_rate" in foreign - given.keys():
        warnings.warn(f"the schedule in {file} is another Python's: to train on, pass learning_rate", stacklevel=3)
    return {name: known[name] for name in foreign}


def upgrade_model(attributes: Record) -> None:
    """A loaded model's attributes, in place."""
    version, attributes["format_version"] = attributes["format_version"], MODEL_VERSION
    if version < 2 and isinstance(attributes["update"], dict):
        attributes["update"] = {"resume_search": False} | attributes["update"]
    if version < 3:
        attributes["from_data"] = attributes.pop("_unsettled")
        is_final = attributes.pop("_calibrated_at", 0) > 0 or attributes["_n_updates"] > 0
        attributes["calibration"] = {"hold": attributes["hold"], "farthest": math.inf, "is_final": is_final}
        attributes["uses_start"] = False
        if "features" in attributes["policy_kwargs"]:
            attributes["policy_kwargs"] = {"initialisation": "pca"} | attributes["policy_kwargs"]


def upgrade_parameters(parameters: Record) -> Record:
    """A model's weights with its optimiser's state, which numbers the weights in order."""
    weights, optimiser = parameters.get("policy", {}), parameters.get("policy.optimizer")
    if optimiser is None or weights.get("q_net.encoder._extra_state", True):
        return parameters
    # The weights of an encoder that was switched off lay between the head's own four and its layers.
    unused = sum(f"q_net.encoder.{name}" in weights for name in ("kernel", "readout", "correction"))
    (group,) = optimiser["param_groups"]
    state = {number - unused * (number >= 4): each for number, each in optimiser["state"].items()}
    groups = [group | {"params": list(range(len(group["params"]) - unused))}]
    return parameters | {"policy.optimizer": {"state": state, "param_groups": groups}}


def upgrade_weights(weights: Mapping[str, Any]) -> Mapping[str, Any]:
    """A policy's state dictionary. Before version 3, each network had its own copy of the observer."""
    if "q_net.low" not in weights:
        return weights
    upgraded: Record = {}
    corrects = weights.get("q_net.encoder._extra_state", True)  # in version 1, the encoder always does
    for old, new in (("q_net.", "controller.q_net."), ("q_net_target.", "q_net_target.")):
        net = {name.removeprefix(old): each for name, each in weights.items() if name.startswith(old)}
        if "encoder.basis" in net:
            observer = _take_out_observer(net, corrects)
            upgraded |= {f"controller.observer.{name}": each for name, each in observer.items()}
        upgraded |= {new + name: each for name, each in net.items()}
    return upgraded


def _take_out_observer(net: Record, corrects: bool) -> Record:
    import torch as th  # results are read without it

    encoder = {name.removeprefix("encoder."): net.pop(name) for name in list(net) if name.startswith("encoder.")}
    observer = {name: encoder[name] for name in OBSERVER_ARRAYS}
    size, features = observer["basis"].shape
    if corrects and "kernel" in encoder:
        observer |= {name: encoder[name] for name in ENCODER_ARRAYS}
        net |= {f"encoder.{name}": encoder[name] for name in ("kernel", "readout")}
    elif corrects and "correction" in encoder:
        observer |= {"cells": th.arange(size), "sources": th.arange(size), "weights": th.ones(size)}
        net["encoder.correction"] = encoder["correction"]
    net["input_origin"] = th.nn.functional.pad(net.pop("control_centre"), (0, features))
    net["input_scale"] = th.nn.functional.pad(net.pop("control_scale"), (0, features), value=1)
    net["hold"] = net.pop("steps_per_decision")
    return observer


def upgrade_rival_features(weights: Record, prefix: str) -> None:
    """In place. Release 0.3.0 stored a switch with a rival's modes that nothing read."""
    weights.pop(f"{prefix}projection._extra_state", None)


# Replay buffers. Version 2 may hold a filter's states, and transitions that Q is not fitted on.

BUFFER_VERSION = 2


def upgrade_buffer(attributes: Record) -> Record:
    if (version := attributes.pop("format_version")) > BUFFER_VERSION:
        raise ValueError(f"it has format version {version}, newer than {BUFFER_VERSION}: upgrade sb3-hjdqn")
    if version < 2:
        attributes |= {"_observations": attributes.pop("_states"), "first_fitted": 0, "filter_mark": None}
    return attributes


# Results. Version 1 of each had J/J* as its cost ratio. Version 2 also charges for the state that is left at T.

METRICS_VERSION = 2  # metrics.json, which is written and never read
CURVE_VERSION = 2  # cost_ratio.csv
RESULT_VERSION = 2  # a comparison's result.json


def upgraded_point(file: File, point: Record, version: int) -> Record:
    """A point of a training curve. An old ratio stays, and says what it is: its final state was not stored."""
    check_version(file, version, CURVE_VERSION)
    return point | {"ratio_version": 1} if version < 2 else point


def has_old_ratios(curve: list[Record]) -> bool:
    return any(point.get("ratio_version") == 1 for point in curve)


def upgraded_result(file: File, result: Record, version: int) -> Record:
    """A comparison's result of one run."""
    check_version(file, version, RESULT_VERSION)
    if version < 2 and "curve" in result:
        result = result | {"curve": [upgraded_point(file, point, 1) for point in result["curve"]]}
    return result | {"format_version": RESULT_VERSION}
