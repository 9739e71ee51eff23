"""A linear model of the plant from its features, with a filter where one observation does not reveal the state."""

from typing import NamedTuple

import numpy as np

from sb3_hjdqn.calibration.cost import fit_cost
from sb3_hjdqn.calibration.evidence import prediction_errors
from sb3_hjdqn.calibration.hidden import Window, windows_for, with_hidden_states
from sb3_hjdqn.calibration.kalman import Kalman, fit_kalman
from sb3_hjdqn.calibration.linear_model import LinearModel, start_gamma
from sb3_hjdqn.calibration.locality import Shapes, with_local_coupling
from sb3_hjdqn.calibration.regression import Array, Episode, regress, size_weights, steps_of, whitener, with_ones

GOOD_MISFIT, BAD_MISFIT = 0.01, 0.05
WHITE = 0.1  # errors with less correlation from step to step are process noise
CLEARLY_BETTER, FAR_BETTER = 0.7, 0.2  # the share of a misfit that a larger model must get below


class Identified(NamedTuple):
    model: LinearModel
    kalman: Kalman | None
    episodes: list[Episode]  # with the model's states for observations
    misfit: float  # of the cost


def identify(episodes: list[Episode]) -> Identified:
    """Memory must earn its place, by predicting the observations far better or the rewards clearly better."""
    without, with_past = prediction_errors(episodes)
    if without > 0.05 and with_past < 0.3 * without:
        return _last_sound(_with_filters(episodes))
    plain = _with_cost(*_dynamics(episodes), None, episodes)
    # A past that adds nothing to the features may still show the cost, or only mimic one that is not quadratic.
    least_misfit, share = (GOOD_MISFIT, CLEARLY_BETTER) if with_past < 1.25 * without else (BAD_MISFIT, FAR_BETTER)
    if without > 0.02 and plain.misfit > least_misfit:
        filtered = _with_filters(episodes)
        if filtered[-1].misfit < share * plain.misfit:
            return _last_sound(filtered)
    return plain


def refined(found: Identified, shapes: Shapes | None) -> Identified:
    """What pays only for a model that stays: a cost fitted to the end, and local coupling under process noise."""
    if found.kalman is not None or found.misfit > GOOD_MISFIT:
        return found
    x, u, rewards, next_x = steps_of(found.episodes)
    model, size, weights = found.model, x.shape[1], size_weights(x)
    cost = fit_cost(x, u, rewards, coupled=bool(model.cost[:size, size:-1].any()), thorough=True)
    model, inputs = model._replace(cost=cost.matrix), with_ones(x, u)
    errors = (next_x - inputs @ model.step) * weights[:, None]
    if shapes is not None and abs(np.vdot(errors[1:], errors[:-1])) < WHITE * np.vdot(errors, errors):
        whiten = whitener(inputs, weights)[:size]
        doubt = whiten @ whiten.T / len(x)
        a = np.eye(size) + with_local_coupling(model.step[:size] - np.eye(size), doubt, model.noise, shapes)
        model = model._replace(step=np.vstack([a, regress(with_ones(u), next_x - x @ a, weights)]))
    return found._replace(model=model, misfit=cost.misfit)


def _dynamics(episodes: list[Episode]) -> tuple[Array, Array]:
    """The step, and the covariance of what it leaves."""
    x, u, _, next_x = steps_of(episodes)
    weights = size_weights(x)

    step = regress(with_ones(x, u), next_x, weights)
    errors = (next_x - with_ones(x, u) @ step) * weights[:, None]
    return step, errors.T @ errors / (weights @ weights)


def _with_filters(episodes: list[Episode]) -> list[Identified]:
    """Ever better ones. A later window has more to fit, so it must predict rewards and features clearly better."""
    seen = episodes[0].observations.shape[1]

    def error(found: Identified) -> float:
        return max(found.misfit, GOOD_MISFIT) * np.trace(found.model.noise[:seen, :seen]) ** 0.5

    kept: list[Identified] = []
    for window in windows_for(episodes):
        found = _from_window(episodes, window)
        if not kept or error(found) < CLEARLY_BETTER * error(kept[-1]):
            kept.append(found)
    return kept


def _last_sound(candidates: list[Identified]) -> Identified:
    """The last whose Q does not fit far worse than another's. One step hides a falsely unstable mode, but Q cannot."""
    if len(candidates) == 1:
        return candidates[0]
    errors = np.array([_q_error(each) for each in candidates])
    return candidates[np.flatnonzero(FAR_BETTER * errors <= errors.min())[-1]]


def _q_error(found: Identified) -> float:
    """The typical Bellman error of the model's own Q."""
    gamma = start_gamma(max(len(episode.rewards) for episode in found.episodes))
    try:
        q = found.model.exact_q(gamma)
    except np.linalg.LinAlgError:
        return np.inf
    return float(np.nan_to_num(np.median(abs(q.bellman_errors(found.episodes, gamma))), nan=np.inf))


def _from_window(episodes: list[Episode], window: Window) -> Identified:
    """Of a start that no sensor sees, only the rewards tell. So a second guess is tried if they fit badly."""
    extended, guesses = with_hidden_states(episodes, window)
    step, noise = _dynamics(extended)
    states = steps_of(extended)[0]
    spread = np.atleast_2d(np.cov(states.T, aweights=size_weights(states) ** 2))
    fits = (_with_cost(step, noise, *fit_kalman(step, noise, spread, guess, episodes)) for guess in guesses)
    first = next(fits)
    second = next(fits, first) if first.misfit > BAD_MISFIT else first
    return second if second.misfit < CLEARLY_BETTER * first.misfit else first


def _with_cost(step: Array, noise: Array, kalman: Kalman | None, episodes: list[Episode]) -> Identified:
    data = steps_of(episodes)[:3]
    cost = fit_cost(*data)
    if cost.misfit > GOOD_MISFIT and kalman is None:
        coupled = fit_cost(*data, coupled=True)
        cost = coupled if coupled.misfit < CLEARLY_BETTER * cost.misfit else cost
    return Identified(LinearModel(step, cost.matrix, noise), kalman, episodes, cost.misfit)
