"""Hyperparameter files and flags, as people type them."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st

from sb3_hjdqn.experiments.cli import main
from sb3_hjdqn.experiments.zoo.hyperparameters import checked, from_file, merged
from sb3_hjdqn.experiments.zoo.runs import load_run
from sb3_hjdqn.experiments.zoo.values import read_pairs, with_classes, with_numbers

START = "PDE-Lin1D-v0:\n  policy: MlpPolicy\n  n_timesteps: 1\n"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, *flags, env_id="PDE-Lin1D-v0"):
    Path("mine.yml").write_text(text)
    entry, source = from_file("td3", env_id, "mine.yml")
    return checked(merged(entry, read_pairs("-params", flags)), "td3", env_id, source)


def test_flags_add_to_the_files_mappings_and_names_become_classes():
    text = "  hold: 4.0\n  buffer_size: 50.0\n  learning_rate_decay: yes\n  env_kwargs: {dt: 0.02, horizon: 1}\n"
    Path("MINE.YML").write_text(START + text + "  policy_kwargs: {activation_fn: ELU, net_arch: [8.0, 8.0]}")
    flags = "--env-kwargs horizon:0.1 --env-kwargs initial_state:2 --eval-env-kwargs horizon:0.06 --eval-freq 1"
    flags += " -params learning_rate_decay:no policy_kwargs:dict(optimizer_class='RMSprop')"
    assert main(f"--traceback train --algo td3 --conf-file MINE.YML {flags}".split()) == 0
    model, env, _ = load_run(folder := Path("logs/td3/PDE-Lin1D-v0_1"))
    assert env.get_attr("episode_steps") == [5] and (env.reset() == 2).all()
    assert (np.load(folder / "evaluations.npz")["ep_lengths"] == 3).all()
    assert (model.hold, model.learning_rate_decay) == (4, False)
    assert model.policy_kwargs == {"activation_fn": th.nn.ELU, "net_arch": [8, 8], "optimizer_class": th.optim.RMSprop}


@pytest.mark.parametrize(("word", "meaning"), [("no", False), ("Off", False), ("FALSE", False), ("yes", True)])
def test_a_switch_means_the_same_in_a_flag_and_in_a_file_with_or_without_quotes(word, meaning):
    for key in ("learning_rate_decay", "normalize"):
        found = [read(START, f"{key}:{word}"), read(f"{START}  {key}: {word}"), read(f"{START}  {key}: '{word}'")]
        assert [each[key] for each in found] == [meaning] * 3


@given(st.integers(1, 10**6), st.sampled_from(["{}", "{}.0", "'{}'", "{}e0", "{:e}", "{:_}"]))
def test_a_count_is_an_integer_however_it_is_spelled(count, spelling):
    for flags in (read_pairs("-params", [f"hold:{spelling.format(count)}"]), {"hold": float(count)}):
        hold = checked(with_numbers(flags) | {"policy": "MlpPolicy", "n_timesteps": 1}, "td3", "PDE-Lin1D-v0", "")[
            "hold"
        ]
        assert (hold, type(hold)) == (count, int)


def test_numbers_that_are_no_counts_stay_floats():
    text = "default: {policy: P, n_timesteps: 1, env_kwargs: {g: 9.0}, policy_kwargs: {betas: [0.0, 0.9]}}"
    found = read(text, env_id="Pendulum-v1")
    assert (repr(found["env_kwargs"]), repr(found["policy_kwargs"])) == ("{'g': 9.0}", "{'betas': [0.0, 0.9]}")


@pytest.mark.parametrize("name", ["ReLU", "relu", "nn.ReLU", "th.nn.ReLU", "torch.nn.ReLU"])
def test_an_activation_is_found_by_any_of_its_names(name):
    assert with_classes({"activation_fn": name}) == {"activation_fn": th.nn.ReLU}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (START + "learning_rate: 0.1", "'learning_rate' in mine.yml .* indent it"),
        (START + "env_kwargs: {nu: 0.1}", "'env_kwargs' in mine.yml .* indent it"),
        (START + "  env_kwargs:\nhorizon: 1", "'horizon' in mine.yml .* indent it"),
        ("policy: MlpPolicy", "'policy' in mine.yml .* indent it"),
        (START + "  tau: 0.1\n  tau: 0.2", "'tau' is given a second time in line 5"),
        (START + START, "'PDE-Lin1D-v0' is given a second time"),
        (START + "  learning_rate: 0,001", "learning_rate in mine.yml must be a number"),
        (START + "  scaling: n", "scaling in mine.yml must be true or false"),
        (START + "  normalize: nope", "normalize in mine.yml must be true or false"),
        (START + "  env_kwargs: nu:0.1", "env_kwargs must be a mapping"),
        (START + "\ttau: 0.1", "cannot read mine.yml as YAML"),
        (START + "  policy_kwargs: {activation_fn: RLU}", "activation_fn names no class: 'RLU'"),
        ("", "must hold an entry for each environment"),
        *(
            (f"default: {{policy: MlpPolicy, n_timesteps: 1}}\n{name}: {{tau: 0.1}}", f"entry for '{name}', but none")
            for name in ("pde-lin1d-v0", "PDE-Lin1d-V0", "PDE_Lin1D_v0", "PDE-Lin1D", "PDE-Lin1-v0")
        ),
    ],
)
def test_a_file_that_would_be_misread_gets_a_message_that_names_the_cause(text, message, capsys):
    Path("mine.yml").write_text(text)
    assert main(["train", "--algo", "td3", "--conf-file", "mine.yml"]) == 1
    assert re.search(message, capsys.readouterr().err) and not list(Path().glob("logs/*/*"))


def test_entries_for_other_problems_leave_the_default_to_this_one():
    others = "".join(f"{name}: {{tau: 0.9}}\n" for name in ("PDE-Lin2D-v0", "PDE-Lin3D-v0", "PDE-Lin1D-v7", "Rod-v0"))
    assert read(others + "default: {policy: MlpPolicy, n_timesteps: 1, tau: 0.1}")["tau"] == 0.1
