"""The version of each kind of stored file, and every upgrade of an older one."""

from typing import Any

from sb3_hjdqn.storage import File, check_version

Record = dict[str, Any]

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
