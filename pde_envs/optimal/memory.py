"""What is dear to compute for a problem, kept as long as its environment lives."""

from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakKeyDictionary

from boltons.cacheutils import LRU

from pde_envs.discrete.scheme import Scheme

_kept: WeakKeyDictionary[Scheme, Any] = WeakKeyDictionary()


def kept_for(scheme: Scheme) -> Any:
    """The latest results by key. None may refer to the scheme, or neither would ever be freed."""
    return _kept.setdefault(scheme, LRU(max_size=12))


def remembered[T](scheme: Scheme, key: Hashable, compute: Callable[[], T]) -> T:
    results = kept_for(scheme)
    if key not in results:
        results[key] = compute()
    return results[key]
