"""A run folder of rl-zoo3, opened with the run's own environment settings and normalisation."""

import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml
from rl_zoo3.utils import create_test_env
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_hjdqn import HJDQN
from sb3_hjdqn.experiments.report import report
from sb3_hjdqn.experiments.scoring import CURVE_FILE, read_curve
from sb3_hjdqn.experiments.zoo.algorithms import algorithm
from sb3_hjdqn.experiments.zoo.normalisation import stacked_and_normalised, statistics_of
from sb3_hjdqn.export import export_controller


def import_gym_packages(modules: list[str], *folders: str) -> None:
    sys.path += [folder for folder in folders if folder not in sys.path]
    for module in modules:
        import_module(module)


@dataclass(frozen=True)
class SavedRun:
    """Like any pickle, a run's files can execute code."""

    settings_folder: Path
    algo: str
    env_id: str
    arguments: dict[str, Any]  # the flags of `hjdqn train`
    hyperparams: dict[str, Any]  # with the `env_kwargs` that it trained on

    @classmethod
    def at(cls, folder: Path) -> SavedRun:
        found = sorted(folder.glob("*/args.yml"))
        if len(found) != 1:
            inside = sorted(path.parents[1] for depth in (2, 3) for path in folder.glob("*/" * depth + "args.yml"))
            hint = f"; did you mean {inside[-1]}?" if inside else ": it has no args.yml"
            raise ValueError(f"{folder} is not a run folder{hint}")
        settings = found[0].parent
        try:
            arguments, hyperparams = (
                dict(yaml.unsafe_load((settings / name).read_bytes())) for name in ("args.yml", "config.yml")
            )
            hyperparams["env_kwargs"] = arguments.get("env_kwargs") or hyperparams.get("env_kwargs") or {}
            return cls(settings, arguments["algo"], arguments["env"], arguments, hyperparams)
        except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"the settings in {settings} are damaged") from error

    @classmethod
    def of_model(cls, model_file: str) -> SavedRun | None:
        """The run in whose folder the model lies, if any."""
        folder = Path(model_file).parent
        return cls.at(folder) if Path(model_file).is_file() and any(folder.glob("*/args.yml")) else None

    @property
    def final_model(self) -> Path:
        return self.settings_folder.with_name(f"{self.settings_folder.name}.zip")

    @property
    def gym_packages(self) -> list[str]:
        return self.arguments.get("gym_packages", [])

    @property
    def working_directory(self) -> str:
        """Where `hjdqn train` ran, and so found its `gym_packages`."""
        return self.arguments.get("working_directory", "")

    def load_model(self) -> BaseAlgorithm:
        if not self.final_model.is_file():
            raise FileNotFoundError(f"the run has no final model: {self.final_model} does not exist")
        # A rival would allocate its whole replay buffer.
        return algorithm(self.algo).load(self.final_model, device="cpu", buffer_size=1)

    def statistics(self, model_file: Path) -> Path | None:
        """The file of `VecNormalize` through which that model saw the environment."""
        path = statistics_of(model_file, self.settings_folder)
        if not path.is_file() and self.hyperparams.get("normalize"):
            raise FileNotFoundError(f"{model_file} was trained with `normalize`, but {path} does not exist")
        return path if path.is_file() else None

    def test_env(self, model_file: Path, **options: Any) -> VecEnv:
        """The environment as that model saw it, with fixed statistics. Takes the zoo's options of `create_test_env`."""

        def normalise(env: VecEnv) -> VecEnv:
            if (statistics := self.statistics(model_file)) is not None:
                env = VecNormalize.load(str(statistics), env)
                env.training = False
            return env

        env = create_test_env(self.env_id, hyperparams=dict(self.hyperparams), **options)
        return stacked_and_normalised(env, self.algo, self.hyperparams.get("frame_stack"), normalise)


def load_run(folder: Path) -> tuple[BaseAlgorithm, VecEnv, SavedRun]:
    """The final model, its environment, and the run's settings."""
    run = SavedRun.at(folder)
    import_gym_packages(run.gym_packages, run.working_directory, str(Path.cwd()))
    env_kwargs = {name: value for name, value in run.hyperparams["env_kwargs"].items() if name != "render_mode"}
    return run.load_model(), run.test_env(run.final_model, should_render=False, env_kwargs=env_kwargs), run


def report_run(folder: Path) -> dict[str, Any]:
    model, env, run = load_run(folder)
    curve = read_curve(folder / CURVE_FILE) if (folder / CURVE_FILE).is_file() else None
    title = f"{run.algo} on {run.env_id} ({folder.resolve().name})"
    return report(model, env, folder / "report", curve=curve, title=title)


def export_run(folder: Path, path: Path) -> None:
    """The final model with its `VecNormalize` statistics. It needs no environment, and so no DOLFINx."""
    run = SavedRun.at(folder)
    if not issubclass(algorithm(run.algo), HJDQN):
        raise ValueError(f"only HJDQN's controllers can be exported, and {folder} is a run of {run.algo}")
    for key in ("env_wrapper", "vec_env_wrapper", "frame_stack"):
        if run.hyperparams.get(key) not in (None, [], 0, 1):
            raise ValueError(
                f"the run has the {key} {run.hyperparams[key]}, which the file would not hold: "
                "call `model.export`, and apply that to the observations and actions yourself"
            )
    model: Any = run.load_model()
    export_controller(model, path, vec_normalize=run.statistics(run.final_model))
