import resource
from contextlib import contextmanager

import gymnasium as gym
import pytest

from sb3_hjdqn import HJDQN, storage


@contextmanager
def room_for(size):
    """Writes past that size fail, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture(scope="module")
def model():
    return HJDQN("MlpPolicy", "Pendulum-v1", buffer_size=100, seed=0)


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("Heat-nu0.1", "Heat-nu0.1.zip"),
        ("Heat-nu0.1-v0", "Heat-nu0.1-v0.zip"),
        ("Heat.fine-v0", "Heat.fine-v0.zip"),
        ("Heat-nu0.1.zip", "Heat-nu0.1.zip"),
        ("heat.model", "heat.model"),
    ],
)
def test_a_model_with_a_dot_in_its_name_is_loaded_by_that_name(model, name, written, tmp_path):
    model.save(tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == [written]
    assert HJDQN.load(tmp_path / name).buffer_size == 100


def test_a_replay_buffer_with_a_dot_in_its_name_is_loaded_by_that_name(model, tmp_path):
    model.save_replay_buffer(tmp_path / "nu0.1")
    model.load_replay_buffer(tmp_path / "nu0.1")
    assert [path.name for path in tmp_path.iterdir()] == ["nu0.1.pkl"]


def test_a_folder_or_an_earlier_file_of_the_same_name_does_not_hide_what_was_saved(model, tmp_path):
    (tmp_path / "heat.fine").mkdir()
    (tmp_path / "nu0.1").write_text("an earlier model")
    for name in ("heat.fine", "nu0.1"):
        model.save(tmp_path / name)
        assert HJDQN.load(tmp_path / name).buffer_size == 100


@pytest.mark.parametrize("room", [10, 3000, 20_000])
def test_a_save_on_a_full_disk_names_its_file_and_leaves_only_the_earlier_one(model, room, tmp_path):
    path = tmp_path / "model.zip"
    path.write_text("earlier")
    for save in (
        model.save,
        gym.make("PDE-Lin2D-v0").unwrapped.operators.save,
        lambda path: storage.write_text(path, "x" * (room + 1)),
    ):
        with pytest.raises(OSError, match=r"File too large: .*model\.zip'"), room_for(room):
            save(path)
        assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"
