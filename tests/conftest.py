import os

# Before NumPy and PyTorch load: the tests run in parallel, and their arrays are small.
os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MPLBACKEND="Agg")

import gymnasium as gym
import pytest
from helpers import MODEL_FREE
from hypothesis import settings

from pde_envs.errors import has_dolfinx
from pde_envs.registration import STANDARD_PROBLEMS
from sb3_hjdqn import HJDQN

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--require-dolfinx", action="store_true", help="fail where a test would skip")


def pytest_runtest_setup(item):
    if item.get_closest_marker("dolfinx") and not has_dolfinx():
        pytest.skip("needs DOLFINx, which only the conda route of `make env` installs")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--require-dolfinx"):
        report.outcome, report.longrepr = "failed", f"skipped under --require-dolfinx: {report.longrepr}"
    return report


@pytest.fixture(params=STANDARD_PROBLEMS)
def env_id(request):
    return request.param


@pytest.fixture
def env():
    return gym.make("PDE-Lin1D-v0")


@pytest.fixture(scope="session")
def trained():
    """Shared, so tests must not train it further."""
    return HJDQN("PDECnnPolicy", gym.make("PDE-Lin1D-v0"), seed=0).learn(3200)


@pytest.fixture(scope="session")
def q_learned():
    """The same without an identified start."""
    return HJDQN("PDECnnPolicy", gym.make("PDE-Lin1D-v0"), hold=4, seed=0, **MODEL_FREE).learn(5000)
