import json
import re
import runpy
import sys
from pathlib import Path

import dask
import gymnasium as gym
import numpy as np
import pytest

from sb3_hjdqn import HJDQN
from sb3_hjdqn.experiments.cli import main

ROOT = Path(__file__).parents[1]
SNIPPET = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture
def briefly(monkeypatch, tmp_path, request):
    """Cuts every `learn` short, and keeps the files out of the checkout."""
    learn, most = HJDQN.learn, getattr(request, "param", 400)

    def short_learn(model, total_timesteps=20_000, *args, **kwargs):
        return learn(model, min(total_timesteps, most if type(model) is HJDQN else 5), *args, **kwargs)

    monkeypatch.setattr(HJDQN, "learn", short_learn)
    monkeypatch.setattr("sys.argv", ["example"])
    monkeypatch.chdir(tmp_path)
    known = set(gym.registry)
    yield
    for env_id in set(gym.registry) - known:
        del gym.registry[env_id]


@pytest.mark.dolfinx
@pytest.mark.parametrize(
    ("name", "briefly", "highest_ratio"),
    [
        ("burgers", 1500, 1.1),
        ("plate", 800, 1.05),
        ("allen_cahn_2d", 1500, 1.5),
        ("heat_3d", 1500, 1.1),
        ("beam", 1500, 1.2),
        ("unstable_rod", 800, 1.05),
        ("fitzhugh_nagumo", 7000, 6),
        ("steel_bar", 5000, 20),
    ],
    indirect=["briefly"],
)
def test_a_short_run_of_an_example_controls_its_plant_and_writes_its_report(name, briefly, highest_ratio, capsys):
    runpy.run_path(ROOT / "examples" / f"{name}.py", run_name="__main__")
    metrics = json.loads(Path("reports", name, "metrics.json").read_text())
    assert float(capsys.readouterr().out.split()[-1]) == metrics["cost_ratio"]
    assert 0.999 < metrics["cost_ratio"] < highest_ratio < metrics["uncontrolled_cost"] / metrics["optimal_cost"] / 1.5
    assert Path("reports", name, "index.html").stat().st_size > 100_000


@pytest.mark.dolfinx
def test_the_uncertain_bar_shows_three_thermocouples_and_its_set_point_and_conducts_as_drawn(briefly):
    """Left alone, a half wave about the air's temperature decays at the rate (k π²/L² + h P/A)/ρc."""
    runpy.run_path(ROOT / "examples" / "uncertain_bar.py")
    env = gym.make("UncertainBar-v0", initial_state=lambda x: 293 + 100 * np.cos(2 * np.pi * x[0]))
    observation, info = env.reset(seed=0)
    conductivity, set_point = info["parameters"].values()
    assert env.unwrapped.parameter_ranges == {"conductivity": (30, 60), "set_point": (400, 700)}
    assert observation.shape == (4,) and observation[3] == pytest.approx(set_point)
    env.step([0, 0, 0])
    rate = (100 / (env.unwrapped.state[0] - 293) - 1) / 10
    assert rate == pytest.approx((conductivity * (2 * np.pi) ** 2 + 25 * 0.2 / 0.05**2) / 3.6e6, rel=1e-3)


@pytest.mark.parametrize("briefly", [1500], indirect=True)
def test_the_demo_prints_three_costs_and_draws_them(briefly, capsys):
    runpy.run_path(ROOT / "examples" / "demo.py", run_name="__main__")
    uncontrolled, learned, riccati = map(float, re.findall(r" J = +([\d.]+)", capsys.readouterr().out))
    assert (uncontrolled, riccati) == (1999.43, 284.28) and 277 < learned < 1.05 * riccati
    assert Path("demo/states.png").exists() and Path("demo/report/index.html").exists()


@pytest.mark.dolfinx
@pytest.mark.parametrize(
    ("page", "briefly"),
    [
        pytest.param(page, 1500 if page.stem == "many-actuators" else 400, id=page.name)  # Q has to turn local there
        for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
        if "gym.make(" in page.read_text()
    ],
    indirect=["briefly"],
)
def test_the_snippets_of_a_page_run_in_order(page, briefly):
    names = {}
    for snippet in SNIPPET.findall(page.read_text()):
        exec(compile(snippet, page.name, "exec"), names)
    assert "env" in names


def test_the_slurm_snippet_runs_a_comparison_through_a_stand_in_for_sbatch(tmp_path, monkeypatch):
    scripts = {"sbatch": 'cp "$1" job; sh job >job.log 2>&1 & echo $!', "scancel": "true"}
    scripts["hjdqn"] = (
        f'"{sys.executable}" -m sb3_hjdqn.experiments.cli "$@" --seeds 1 --algos td3 -n 8 --envs PDE-Lin1D-v0'
    )
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.chdir(tmp_path)
    (snippet,) = SNIPPET.findall((ROOT / "docs" / "clusters.md").read_text())
    loopback = {"scheduler-options": {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}}
    loopback["worker-extra-args"] = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    with dask.config.set({f"jobqueue.slurm.{key}": value for key, value in loopback.items()}):
        exec(snippet, {})
    assert "td3,PDE-Lin1D-v0,0,finished" in Path("comparison/results.csv").read_text()
    assert "#SBATCH --cpus-per-task=8" in Path("job").read_text()


def test_zermelos_boat_arrives_within_five_percent_of_the_least_time():
    import zermelo

    least = zermelo.least_time()
    assert np.linalg.norm(zermelo.START + least * zermelo.WIND) == pytest.approx(least + zermelo.HARBOUR_RADIUS)
    assert (
        least <= zermelo.voyage_time(HJDQN("MlpPolicy", zermelo.Zermelo(), seed=0).learn(zermelo.STEPS)) < 1.05 * least
    )


def test_the_controlgym_wrapper_keeps_the_packages_costs_and_trains_from_the_command(briefly, monkeypatch):
    monkeypatch.setattr("sb3_hjdqn.experiments.scoring.reference_trial.MOST_DRAWS", 1)
    example = runpy.run_path(ROOT / "examples" / "controlgym_pdes.py")
    env = gym.make("CG-Linear-v0")
    controller, (observation, _), total = example["PackageLQR"](env), env.reset(seed=3), 0
    for _ in range(99):  # the package's own sum leaves out the last step
        action = controller.predict([observation])[0][0]
        assert abs(action).max() < 1
        observation, reward, *_ = env.step(action)
        total += reward
    assert env.step(action)[2:4] == (False, True) and total == pytest.approx(controller.lqr.run(seed=3), rel=1e-5)
    for env_id, algo in [("CG-Linear-v0", "td3"), ("CG-Burgers-v0", "hjdqn")]:
        assert main(f"--traceback train --env {env_id} --algo {algo} -n 20".split()) == 0
