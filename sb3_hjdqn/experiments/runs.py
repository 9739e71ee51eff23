"""A run folder of rl-zoo3, opened with the run's own environment settings and normalisation."""

import contextlib
import io
from pathlib import Path
from typing import Any

import yaml
from rl_zoo3.utils import ALGOS, create_test_env, get_saved_hyperparams
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_hjdqn.experiments.callbacks import CURVE_FILE, read_curve
from sb3_hjdqn.experiments.reporting import report
from sb3_hjdqn.experiments.zoo import check_algorithm, import_gym_packages


def load_run(folder: Path) -> tuple[BaseAlgorithm, VecEnv, dict[str, Any]]:
    """The final model, its environment, and the arguments of `hjdqn train`. Like any pickle, a run can execute code."""
    found = sorted(folder.glob("*/args.yml"))
    if len(found) != 1:
        inside = sorted(path.parents[1] for depth in (2, 3) for path in folder.glob("*/" * depth + "args.yml"))
        raise ValueError(
            f"{folder} is not a run folder" + (f"; did you mean {inside[-1]}?" if inside else ": it has no args.yml")
        )
    settings = found[0].parent
    try:
        arguments = yaml.unsafe_load(found[0].read_bytes())
        algo, env_id = arguments["algo"], arguments["env"]
        hyperparams, _ = get_saved_hyperparams(str(settings), norm_reward=True)
    except (yaml.YAMLError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"the settings in {settings} are damaged") from error
    check_algorithm(algo)
    model_file = folder / f"{settings.name}.zip"
    if not model_file.is_file():
        raise FileNotFoundError(f"the run has no final model: {model_file} does not exist")

    import_gym_packages(arguments.get("gym_packages", []), arguments.get("working_directory", ""), str(Path.cwd()))
    env_kwargs = arguments.get("env_kwargs") or hyperparams.get("env_kwargs") or {}
    with contextlib.redirect_stdout(io.StringIO()):
        env = create_test_env(
            env_id,
            stats_path=str(settings),
            should_render=False,
            hyperparams=hyperparams,
            env_kwargs={name: value for name, value in env_kwargs.items() if name != "render_mode"},
        )
    if (normaliser := unwrap_vec_normalize(env)) is not None:  # the report needs the unit of the learned Q
        normaliser.norm_reward = hyperparams["normalize_kwargs"].get("norm_reward", True)
    # A rival would allocate its whole replay buffer.
    return ALGOS[algo].load(model_file, device="cpu", buffer_size=1), env, arguments


def report_run(folder: Path) -> dict[str, Any]:
    model, env, arguments = load_run(folder)
    curve = read_curve(folder / CURVE_FILE) if (folder / CURVE_FILE).is_file() else None
    title = f"{arguments['algo']} on {arguments['env']} ({folder.resolve().name})"
    return report(model, env, folder / "report", curve=curve, title=title)
