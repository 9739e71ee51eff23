from dataclasses import replace

import numpy as np
import pytest
from linear_plants import LinearPlant

import sb3_hjdqn.calibrating
from sb3_hjdqn import HJDQN
from sb3_hjdqn.probation import Record


def oscillator():
    """It grows, and only its position is seen."""
    turn = 1.03 * np.array([[np.cos(0.4), np.sin(0.4)], [-np.sin(0.4), np.cos(0.4)]])
    start = {"start": np.array([1.0, 0.0]), "spread": 0.1 * np.eye(2), "c": np.eye(1, 2), "noise": 0.01}
    return LinearPlant(turn, np.array([[0.0], [0.3]]), np.eye(2), 0.1, dt=0.1, steps=30, bound=3, **start)


@pytest.mark.parametrize("is_spoilt", [False, True])
def test_the_last_fit_of_a_filter_stays_only_if_its_first_episodes_go_well(monkeypatch, is_spoilt):
    models, calibrate = [], sb3_hjdqn.calibrating.calibrate

    def watched(episodes, *arguments, **options):
        found = calibrate(episodes, *arguments, **options)
        if is_spoilt and model.num_timesteps > 500:
            step = found.model.step.copy()
            step[-2] *= -1  # the control's effect
            found = replace(found, model=found.model._replace(step=step))
        models.append(found.model)
        return found

    monkeypatch.setattr(sb3_hjdqn.calibrating, "calibrate", watched)
    model = HJDQN("MlpPolicy", oscillator(), seed=0)
    model.learn(700)
    assert model.policy.observer.has_memory and len(models) == 4
    assert model.calibration.model is models[-2 if is_spoilt else -1]
    assert oscillator().cost_ratio(model) < 1.1


def record_of(mean_rewards):
    record = Record(1)
    for mean in mean_rewards:
        for step, reward in enumerate([2 * mean, 0.0], start=1):
            record.add(np.array([reward]), np.array([step]), np.array([step == 2]))
    return record


def test_an_episode_within_the_scatter_of_the_starts_is_no_failure():
    assert record_of([-1, -1.1, -0.9]).clearly_beats(record_of([-2]))
    assert not record_of([-0.2, -1.8, -1]).clearly_beats(record_of([-2]))
    assert not record_of([-1, -1, -1]).clearly_beats(record_of([-1.1]))
