"""A linear model on given modes, and how far the data bear it out."""

import math
from typing import NamedTuple

import numpy as np

from sb3_hjdqn.calibration.evidence import is_nonlinear, predictable_modes, settles
from sb3_hjdqn.calibration.identification import Identified, identify, refined
from sb3_hjdqn.calibration.linear_model import start_gamma
from sb3_hjdqn.calibration.locality import shapes_of
from sb3_hjdqn.calibration.modes import Modes
from sb3_hjdqn.calibration.regression import Episode
from sb3_hjdqn.calibration.start import Limits, Start, examine
from sb3_hjdqn.layout import Layout

SMALLEST_GAP = 0.01  # below it, a model leaves nothing to learn
LARGEST_MISFIT, LARGEST_GAP = 0.03, 0.4  # up to which the data bear out a model's cost, and its Q
POOR_MISFIT = 0.2
FEWEST_TO_REFUTE = 500  # steps


class LinearFit(NamedTuple):
    modes: Modes
    found: Identified
    start: Start
    misleads: bool  # whether it is suspect, and a polynomial predicts clearly better or the sensors are too few
    needs_memory: bool  # whether a model-free start should remember the latest step

    @property
    def gap(self) -> float:
        return math.inf if self.misleads and self.found.kalman else self.start.gap

    @property
    def is_doubtful(self) -> bool:
        return self.found.misfit >= LARGEST_MISFIT or self.start.gap >= LARGEST_GAP

    @property
    def is_refuted(self) -> bool:
        """A gap that the cost accounts for leaves the dynamics, whose controller keeps the plant where it matters."""
        found = self.found
        return self.misleads or (self.start.gap >= LARGEST_GAP and not found.kalman and found.misfit < POOR_MISFIT)


def linear_fit(
    observed: list[Episode],
    layout: Layout,
    limits: Limits,
    most_modes: int,
    gamma: float | None,
    may_give_up: bool,
    modes: Modes,
    *,
    refines: bool,
) -> LinearFit | None:
    """None if the model has no optimal control."""
    lengths = [len(each.rewards) for each in observed]
    if layout.fields and modes.basis.shape[1] == most_modes:
        modes = modes._replace(basis=modes.basis[:, : predictable_modes(modes.seen(observed))])
    episodes = modes.seen(observed)
    try:
        with np.errstate(all="ignore"):
            found = identify(episodes)
            found = refined(found, shapes_of(modes, layout)) if refines else found
            # A filter can mimic a nonlinear plant along its present orbit, and then sees no way out of it.
            is_suspect = (may_give_up and not settles(episodes)) if found.kalman else found.misfit >= LARGEST_MISFIT
            is_suspect &= sum(lengths) >= FEWEST_TO_REFUTE
            # Where each sensor shows something of its own, the field between them is hidden.
            is_coarse = bool(layout.fields) and modes.basis.shape[0] == modes.basis.shape[1]
            is_blind = is_coarse and found.kalman is None and not settles(episodes)
            misleads = is_suspect and (is_blind or is_nonlinear(episodes))
            start = examine(found, gamma or start_gamma(max(lengths)), limits)
            return LinearFit(modes, found, start, misleads, misleads and (is_blind or found.kalman is not None))
    except np.linalg.LinAlgError:
        return None
