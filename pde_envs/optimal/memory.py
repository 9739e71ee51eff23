"""What is dear to compute for a problem, kept as long as its environment lives."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from boltons.cacheutils import LRU

from pde_envs.discrete.scheme import Scheme

T = TypeVar("T")

_kept: WeakKeyDictionary[Scheme, Any] = WeakKeyDictionary()


def remembered(scheme: Scheme, key: Hashable, compute: Callable[[], T]) -> T:
    """The result must not refer to the scheme, or neither would ever be freed."""
    results = _kept.setdefault(scheme, LRU(max_size=12))
    if key not in results:
        results[key] = compute()
    return results[key]
