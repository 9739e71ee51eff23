import base64
import io
import json
import re

import gymnasium as gym
import numpy as np
import pytest
from helpers import QUICK, diffusion, heat
from PIL import Image

from pde_envs import PDEEnv, SolverError, rollout
from pde_envs.optimal import ControlSequence, optimum
from sb3_hjdqn import HJDQN, PublishedHJDQN
from sb3_hjdqn.experiments import CostRatioCallback, report, score
from sb3_hjdqn.experiments.report.q_function import q_slices
from sb3_hjdqn.experiments.scoring import Trial

NO_CONTROL = ControlSequence(np.zeros((1, 3)))


def pictures(folder):
    page = (folder / "index.html").read_text(encoding="utf-8")
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert all(source.startswith("data:image/") for source in sources)
    return page, [Image.open(io.BytesIO(base64.b64decode(source.split(",")[1]))) for source in sources]


def test_the_report_holds_the_metrics_and_every_figure_in_one_file(trained, env, tmp_path):
    curve = [
        {"steps": 1, "cost_ratio": np.inf, "relative_state_error": np.inf},
        {"steps": 2, "cost_ratio": 1.1, "relative_state_error": 0.1},
    ]
    metrics = report(trained, env, tmp_path, curve=curve, title="<script>alert(1)</script>")
    assert json.loads((tmp_path / "metrics.json").read_text()) == metrics
    cost = rollout(trained, env).cost
    expected = {
        "cost": cost,
        "optimal_cost": 284.282067,
        "uncontrolled_cost": 1999.429066,
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
    assert metrics["cost_ratio_4T"] == pytest.approx(score(trained, env, steps=800).cost_ratio)
    page, images = pictures(tmp_path)
    assert len(images) == 7 and "<script>" not in page and f"{metrics['cost_ratio']:.4f}" in page


def test_the_state_norms_are_those_of_the_thesis():
    """Its Table 12 shows 64.03 for the uncontrolled state."""
    result = score(NO_CONTROL, gym.make("AllenCahn-v0"))
    assert (result.state_norm, result.optimal_state_norm) == pytest.approx((64.03, 15.06), abs=0.005)
    assert 64.03 - 15.06 <= result.state_error <= 64.03 + 15.06
    assert result.relative_state_error == result.state_error / result.optimal_state_norm


def test_a_2d_report_is_animated(tmp_path):
    env = gym.make("PDE-Lin2D-v0", horizon=0.5)
    assert report(optimum(env), env, tmp_path)["cost_ratio"] == pytest.approx(1)
    assert max(getattr(image, "n_frames", 1) for image in pictures(tmp_path)[1]) > 10


def test_the_learned_q_is_drawn_in_the_units_of_the_exact_one(trained, env):
    for cuts in q_slices(Trial(trained, env), optimum(env).trajectory):
        for cut in cuts:
            assert cut.exact.max() < 0.02 * np.ptp(cut.exact) and np.ptp(cut.learned) == pytest.approx(
                np.ptp(cut.exact), rel=0.5
            )


def test_the_report_separates_what_the_rate_limit_costs(env, tmp_path):
    metrics = report(PublishedHJDQN("MlpPolicy", env, lipschitz_constant=10), env, tmp_path)
    assert 894 < metrics["rate_limited_cost"] < 910 < metrics["cost"]


@pytest.mark.dolfinx
def test_a_run_that_blows_up_is_reported_as_such(tmp_path):
    from ufl import dx

    env = PDEEnv(
        heat(form=lambda y, v, w: diffusion(y, v, w) - y**2 * v * dx, actuators=[(0, 1)], initial_state=3.0, bounds=60)
    )
    assert report(ControlSequence(np.ones((1, 1))), env, tmp_path)["cost_ratio"] == np.inf
    stored = json.loads((tmp_path / "metrics.json").read_text())
    assert stored["cost"] is None and stored["uncontrolled_cost"] is None and stored["optimal_cost"] > 0
    assert "learned run blew up" in pictures(tmp_path)[0]


def test_training_goes_on_where_the_optimum_is_not_found(env, monkeypatch):
    def fail(*_):
        raise SolverError("no state")

    monkeypatch.setattr(Trial, "yardstick", fail)
    with pytest.warns(UserWarning, match="optimum was not found"):
        model = HJDQN("MlpPolicy", env, **QUICK).learn(40, CostRatioCallback(gym.make("PDE-Lin1D-v0")))
    assert model.num_timesteps == 40


def test_a_random_start_is_scored_against_its_own_optimum():
    env = gym.make("PDE-Lin1D-v0", initial_state="random")
    env.reset(seed=7)
    assert score(optimum(env), env, seed=7).cost_ratio == pytest.approx(1)


def test_what_cannot_be_scored_is_refused(trained, env):
    with pytest.raises(ValueError, match="does not fit the environment"):
        score(trained, gym.make("PDE-Lin2D-v0"))
    with pytest.raises(ValueError, match="not an environment of pde_envs"):
        score(NO_CONTROL, gym.make("Pendulum-v1"))
    with pytest.raises(ValueError, match="an environment of its own"):
        HJDQN("MlpPolicy", env, **QUICK).learn(10, CostRatioCallback(env))
