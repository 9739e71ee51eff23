"""The options that separate the default algorithm, the published one and the other fitting methods."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Literal, Self


def check_number(
    name: str, value: Any, low: float = 0, high: float = math.inf, *, whole: bool = False, above: bool = False
) -> None:
    """Raise an error that names `value` unless it lies between `low` (excluded if `above`) and `high`."""
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or not low <= value <= high or (above and value == low):
        limits = f"{'above' if above else 'of at least'} {low:g}" + (
            f" and at most {high:g}" if high < math.inf else ""
        )
        raise ValueError(f"{name} must be a {'whole ' if whole else ''}number {limits}, not {value!r}")


def check_choice(name: str, value: Any, *choices: Any) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


@dataclass(frozen=True)
class Settings:
    @classmethod
    def of(cls, value: Self | Mapping[str, Any] | None) -> Self:
        """Accept a dictionary too, as YAML files and saved models hold one."""
        if isinstance(value, cls):
            return value
        names = [field.name for field in fields(cls)]
        if not isinstance(value, Mapping | None):
            raise TypeError(f"expected a {cls.__name__} or a dict, not {value!r}")
        for name in value or {}:
            check_choice(f"a setting of {cls.__name__}", name, *names)
        return cls(**value or {})


@dataclass(frozen=True)
class ControlStep(Settings):
    """How the control moves, both in acting and in the target.

    :param stop_at_peak: Stop short of the full step hL where Q peaks on the way.
    :param gradient_at: The state at which ∇uQ is taken: the "newest", or the "previous" one as published.
    :param first_control: An episode starts at the "argmax" of Q, or at "zero".
    """

    stop_at_peak: bool = True
    gradient_at: Literal["newest", "previous"] = "newest"
    first_control: Literal["argmax", "zero"] = "argmax"

    def __post_init__(self) -> None:
        check_choice("stop_at_peak", self.stop_at_peak, True, False)
        check_choice("gradient_at", self.gradient_at, "newest", "previous")
        check_choice("first_control", self.first_control, "argmax", "zero")


@dataclass(frozen=True)
class Exploration(Settings):
    """How training leaves the greedy control. Sizes are shares of the span: the part of half the range that matters.

    :param noise: The standard deviation in each new control. By default 0.25, or half of hL if that is less.
    :param first_noise: The same for an episode's first control.
    :param probability: The share of new controls that get noise.
    :param least_reach: While exploring, a new control may be this far from the last even if the rate limit is
        tighter. Without it, noise large enough to reveal ∇uQ could never be undone.
    """

    noise: float | None = None
    first_noise: float = 0.35
    probability: float = 1.0
    least_reach: float = 0.1

    def __post_init__(self) -> None:
        check_number("noise", self.noise or 0)
        check_number("first_noise", self.first_noise)
        check_number("probability", self.probability, 0, 1)
        check_number("least_reach", self.least_reach)


@dataclass(frozen=True)
class Update(Settings):
    """How Q is fitted.

    :param method: "td" takes the control from the online network and its value from a Polyak average.
        "value_iteration" takes both from a frozen copy. "policy_iteration" takes only the control from it.
    :param sweep: The number of updates after which the frozen copy is replaced.
    :param residual: The share of the gradient that flows through the target: 0 is TD, 1 minimises the Bellman
        residual. By default ½ for "td", and 0 otherwise.
    :param loss: "relative" is a Huber loss on the error over the reward's size; "squared" is the plain error's.
    :param trace_decay: λ of the λ-return, per hold.
    :param cut_traces: End a trace at a control that exploration moved: Q(λ) if true, TD(λ) if not.
    :param origin_prior: The weight of a penalty that keeps Q's peak at the origin unless the data object.
    :param value_cap: Targets stop pushing Q down at this share of the return of paying the transition's own cost,
        plus the mean cost, over the discount's horizon (250 holds or more). None sets no cap.
    :param resume_search: The control step of a target starts where the last one for that transition ended, and
        stays within hL of u. A single step from u stalls wherever Q has a narrow ridge.
    :param rehearse: Where a linear model has failed and a polynomial one predicts well, most of each batch is
        transitions made in that model.
    """

    method: Literal["td", "value_iteration", "policy_iteration"] = "td"
    sweep: int = 20
    residual: float | None = None
    loss: Literal["relative", "squared"] = "relative"
    trace_decay: float = 0.0
    cut_traces: bool = True
    origin_prior: float = 0.01
    value_cap: float | None = 0.25
    resume_search: bool = True
    rehearse: bool = True

    def __post_init__(self) -> None:
        check_choice("method", self.method, "td", "value_iteration", "policy_iteration")
        if self.residual is None:
            object.__setattr__(self, "residual", 0.5 if self.method == "td" else 0.0)
        check_number("sweep", self.sweep, 1, whole=True)
        check_number("residual", self.residual, 0, 1)
        check_choice("loss", self.loss, "relative", "squared")
        check_number("trace_decay", self.trace_decay, 0, 1)
        check_choice("cut_traces", self.cut_traces, True, False)
        check_choice("resume_search", self.resume_search, True, False)
        check_choice("rehearse", self.rehearse, True, False)
        check_number("origin_prior", self.origin_prior)
        if self.value_cap is not None:
            check_number("value_cap", self.value_cap, above=True)

    @property
    def trace_length(self) -> int:
        """The transitions in a λ-return: until their weight falls below 5%, and 16 at most."""
        return sum(self.trace_decay**depth >= 0.05 for depth in range(16))
