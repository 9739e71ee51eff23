import re
import runpy
from pathlib import Path

import gymnasium as gym
import pytest

from sb3_hjdqn import HJDQN

ROOT = Path(__file__).parents[1]
SNIPPET = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture
def briefly(monkeypatch, tmp_path):
    """Cuts every `learn` short, and keeps the files out of the checkout."""
    learn = HJDQN.learn

    def short_learn(model, total_timesteps=20_000, *args, **kwargs):
        return learn(model, min(total_timesteps, 4000 if type(model) is HJDQN else 5), *args, **kwargs)

    monkeypatch.setattr(HJDQN, "learn", short_learn)
    monkeypatch.setattr("sys.argv", ["example"])
    monkeypatch.chdir(tmp_path)
    known = set(gym.registry)
    yield
    for env_id in set(gym.registry) - known:
        del gym.registry[env_id]


@pytest.mark.dolfinx
@pytest.mark.parametrize("name", ["burgers", "plate", "allen_cahn_2d", "heat_3d"])
def test_an_example_trains_and_writes_its_report(name, briefly, capsys):
    runpy.run_path(ROOT / "examples" / f"{name}.py", run_name="__main__")
    assert 0.95 < float(capsys.readouterr().out.split()[-1]) < 10
    assert Path("reports", name, "index.html").stat().st_size > 100_000


def test_the_demo_prints_three_costs_and_draws_them(briefly, capsys):
    runpy.run_path(ROOT / "examples" / "demo.py", run_name="__main__")
    uncontrolled, learned, riccati = map(float, re.findall(r" J = +([\d.]+)", capsys.readouterr().out))
    assert (uncontrolled, riccati) == (1999.43, 284.28) and 277 < learned < uncontrolled
    assert Path("demo/states.png").exists() and Path("demo/report/index.html").exists()


@pytest.mark.dolfinx
@pytest.mark.parametrize(
    "page",
    [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()],
    ids=lambda page: page.name,
)
def test_the_snippets_of_a_page_run_in_order(page, briefly):
    names = {}
    for snippet in SNIPPET.findall(page.read_text()):
        exec(compile(snippet, page.name, "exec"), names)
    assert "env" in names
