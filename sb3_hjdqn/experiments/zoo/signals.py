"""Ctrl-C, a scheduler's SIGTERM and a closed terminal end a run in order, also when they reach all its processes."""

import atexit
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import gymnasium as gym
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import SubprocVecEnv

SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Interrupted(Exception):
    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


@contextmanager
def handling(handler: Callable[[int, Any], Any]) -> Iterator[None]:
    """The hang-up that `nohup` ignores stays ignored, which PETSc's own handlers have undone."""
    earlier = {number: signal.getsignal(number) for number in SIGNALS}
    for number in SIGNALS:
        is_nohup = number.name == "SIGHUP" and earlier[number] is signal.SIG_IGN
        signal.signal(number, signal.SIG_IGN if is_nohup else handler)
    try:
        yield
    finally:
        for number in SIGNALS:
            signal.signal(number, earlier[number] or signal.SIG_DFL)


class StopOnSignal(BaseCallback):
    """Ends training between two steps, where the model and its buffer are consistent.

    :param save: Called at once, since a scheduler leaves only seconds, and a last evaluation may take longer.
    """

    def __init__(self, save: Callable[[Any], None]) -> None:
        super().__init__()
        self.received: int | None = None
        self._save = save

    def handle(self, signal_number: int, frame: Any) -> None:
        # Only a second Ctrl-C is impatience. Shells and schedulers often deliver the other signals twice.
        if self.received == signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = signal_number

    def _on_step(self) -> bool:
        if self.received is None:
            return True
        self._save(self.model)
        return False


class ShieldedSubprocVecEnv(SubprocVecEnv):
    """Its workers leave the signals to the trainer, and end when their pipes close."""

    def __init__(self, env_fns: list[Callable[[], gym.Env[Any, Any]]], start_method: str | None = None) -> None:
        super().__init__([partial(_shielded, make) for make in env_fns], start_method)
        atexit.register(self._kill)  # multiprocessing would send them SIGTERM, and wait for ever

    def close(self) -> None:
        if self.waiting:  # a step was cut short, and SB3 would wait for answers that it has already read
            self._kill()
        super().close()
        atexit.unregister(self._kill)

    def _kill(self) -> None:
        for process in self.processes:
            process.kill()
        self.closed = True


def _shielded(make: Callable[[], gym.Env[Any, Any]]) -> gym.Env[Any, Any]:
    env = make()  # first, because PETSc installs its handlers here
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    return env
