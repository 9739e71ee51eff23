"""Tune the rivals with one Optuna budget, and write `hyperparams/`: `python benchmarks/tune_rivals.py`."""

import contextlib
import io
import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import optuna
from compared import HARDER
from harness import ENVIRONMENTS, arguments, run_all, table
from optuna.storages.journal import JournalFileBackend, JournalStorage

from pde_envs.optimal import ControlSequence
from sb3_hjdqn import HJDQN, defaults
from sb3_hjdqn.experiments import score, zoo

HYPERPARAMS = Path(__file__).parents[1] / "hyperparams"
MARK = "\n# Written by benchmarks/tune_rivals.py"
TRIALS = dict.fromkeys(ENVIRONMENTS, 12) | dict.fromkeys(HARDER, 8)
START = {"learning_rate": 2e-3, "tau": 0.05, "one_minus_gamma": 0.03, "hold": 4, "width": 256, "activation": "ReLU"}
START |= {"noise_std": 0.1, "target_policy_noise": 0.03}


def tune(algo, env_id, trials, folder):
    """Each trial's cost over the optimum's or the reference's, and the best trial's parameters."""
    env, journal, name = gym.make(env_id), f"{folder}/tuning.log", f"{algo} {env_id}"
    storage = JournalStorage(JournalFileBackend(journal))
    study = optuna.create_study(storage=storage, study_name=name, direction="maximize", load_if_exists=True)
    actions = env.action_space.shape[0]
    idle = score(ControlSequence(np.zeros((1, actions))), env)
    if not study.trials:
        study.enqueue_trial(START | {"target_entropy": -3 * actions})
    flags = f"--algo {algo} --env {env_id} --optimize --n-startup-trials 4 --pruner none"
    flags += f" --n-evaluations 1 --eval-episodes {min(idle.draws, 16)} --no-optim-plots --verbose 0 --device cpu"
    paths = ["--storage", journal, "--study-name", name, "--log-folder", f"{folder}/logs"]
    # So short a search may miss what serves HJDQN. The last two trials give the best so far its hold and its horizon.
    hold = HJDQN("PDECnnPolicy", env, seed=0).learn(defaults.FEWEST_STEPS).calibration.hold
    for total, change in enumerate([{}, {"hold": hold}, {"one_minus_gamma": 1 / defaults.HOLDS_AHEAD}], trials - 2):
        if change and len(study.trials) < total:
            study.enqueue_trial(study.best_params | change)
        with contextlib.redirect_stdout(io.StringIO()):
            zoo.run("train", [*flags.split(), *paths, "--max-total-trials", str(total)])
    costs = [-trial.value for trial in study.trials if trial.value is not None]
    return [cost / idle.reference_cost for cost in costs], study.best_params


def entry(algo, env_id, params):
    params = dict(params)
    width, activation = params.pop("width"), params.pop("activation")
    lines = ["<<: *start", f"gamma: {1 - params.pop('one_minus_gamma'):.4f}"]
    lines += [f"{name}: {value:.3g}" for name, value in params.items()]
    adam = "fused=True, betas=(0.5, 0.999)" if algo == "crossq" else "fused=True"
    network = f"net_arch=[{width}, {width}], activation_fn=nn.{activation}, optimizer_kwargs=dict({adam})"
    return "\n  ".join([f"\n{env_id}:", *lines, f"policy_kwargs: dict({network})"]) + "\n"


def write(path, entries):
    """The entries of other problems stay."""
    untuned, _, tuned = path.read_text().partition(MARK)
    earlier = {found[1]: found[0] for found in re.finditer(r"\n(\S+):\n(?:  .*\n)+", tuned)}
    path.write_text(f"{untuned}{MARK}.\n{''.join((earlier | entries).values())}")


if __name__ == "__main__":
    options = arguments(__doc__, algos=["td3", "ddpg", "sac", "crossq"], envs=list(TRIALS))
    jobs = [(algo, env, TRIALS[env], str(options.results)) for algo in options.algos for env in options.envs]
    results = {job[:2]: result for job, result in run_all(tune, jobs, "tuning", options).items()}
    for algo in options.algos:
        entries = {env: entry(algo, env, results[algo, env][1]) for env in options.envs}
        write(HYPERPARAMS / f"{algo}.yml", entries)
    rows = [[*key, " ".join(f"{ratio:.3f}" for ratio in ratios)] for key, (ratios, _) in results.items()]
    table(["Algorithm", "Problem", "Cost ratio of each trial"], rows)
