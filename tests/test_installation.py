import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[1]


def python(program, cwd=None, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", program], cwd=cwd, env=environment or None, stdout=subprocess.PIPE, text=True
    )


def output(process):
    text = process.communicate()[0]
    assert process.returncode == 0
    return text


def test_the_wheel_alone_trains_and_reports_without_dolfinx(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    program = """
import sys
sys.path.insert(0, "site")
sys.modules.update(dict.fromkeys(["dolfinx", "ufl", "basix", "mpi4py"]))
from sb3_hjdqn.experiments.cli import main
assert main("train --env AllenCahn-v0 -n 20 --env-kwargs horizon:0.2".split()) == 0
assert main("report logs/hjdqn/AllenCahn-v0_1".split()) == 0
import gymnasium
assert gymnasium.make("KuramotoSivashinsky-v0", length=100, sensors=36).reset(seed=0)[0].shape == (36,)
sys.stderr = sys.stdout
assert main("train --env-kwargs cells:50".split()) == 1
"""
    text = output(python(program, tmp_path))
    assert str(Path("site/sb3_hjdqn/experiments/hyperparams/hjdqn.yml")) in text
    assert "`cells` needs DOLFINx" in text and "conda install -c conda-forge fenics-dolfinx" in text


def test_imports_stay_light():
    program = """
import sys, pde_envs, sb3_hjdqn.experiments.cli
print(*{"scipy", "dolfinx", "matplotlib", "torch"} & sys.modules.keys())
import gymnasium, pde_envs.optimal
pde_envs.optimal.optimum(gymnasium.make("PDE-Lin1D-v0"))
print(*{"torch", "stable_baselines3"} & sys.modules.keys())
sb3_hjdqn.HJDQN
print(*{"rl_zoo3"} & sys.modules.keys())
"""
    assert output(python(program)).split() == []


@pytest.mark.dolfinx
def test_eight_processes_compile_at_once_without_a_path_and_after_a_killed_compile(tmp_path):
    program = "import gymnasium, pde_envs; print(pde_envs.rollout(None, gymnasium.make('PDE-Lin1D-v0')).cost)"
    bare = {"PATH": str(tmp_path), "HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path), "OMP_NUM_THREADS": "1"}
    costs = [float(output(process)) for process in [python(program, **bare) for _ in range(8)]]
    markers = list(tmp_path.rglob("*.c.cached"))
    for marker in markers:
        os.remove(marker)
    costs.append(float(output(python(program, **bare))))
    assert markers and costs == pytest.approx([1999.429066] * 9)


@pytest.mark.dolfinx  # whose PETSc is what would abort
def test_a_broken_pipe_stays_an_exception_once_an_environment_is_made():
    program = """
import os, gymnasium, pde_envs
gymnasium.make("PDE-Lin1D-v0")
reader, writer = os.pipe()
os.close(reader)
try:
    os.write(writer, b"x")
except BrokenPipeError:
    pass
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
