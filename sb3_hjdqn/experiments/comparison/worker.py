"""One run, in a process of its own: it has one thread and its own random numbers, and its crash harms no other."""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from sb3_hjdqn.experiments import mpi

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


def train(settings: dict[str, Any], directory: str) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Runs on a Dask worker. Returns the result, or its `error`, and the files of the run folder."""
    variables = {name: value for name, value in os.environ.items() if not mpi.is_launchers(name)} | ONE_THREAD
    variables.pop("MALLOC_TRIM_THRESHOLD_", None)  # set by Dask's nannies; every large tensor would fault in anew
    with tempfile.TemporaryDirectory(prefix="hjdqn-") as name:
        scratch = Path(name)
        (scratch / "settings.json").write_text(json.dumps(settings))
        with (
            (scratch / "log.txt").open("wb") as log,
            subprocess.Popen(
                [sys.executable, "-m", __name__, name],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=variables,
                cwd=directory if os.path.isdir(directory) else name,
            ) as process,
        ):
            status = process.wait()
        files = {"log.txt": (scratch / "log.txt").read_bytes()}
        if not (scratch / "result.json").exists():
            return {"error": f"the process ended with status {status}"}, files
        for folder in scratch.glob("logs/*/*"):
            files |= {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        return json.loads((scratch / "result.json").read_text()), files


def _end_with_parent(scratch: Path) -> None:
    """The pipe closes when the worker dies, however it was killed."""
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


def _train_here(scratch: Path) -> dict[str, Any]:
    import yaml

    from sb3_hjdqn.experiments import zoo
    from sb3_hjdqn.experiments.comparison.fingerprint import fingerprint
    from sb3_hjdqn.experiments.comparison.plan import Run, make_env
    from sb3_hjdqn.experiments.zoo.manager import versions
    from sb3_hjdqn.experiments.zoo.runs import import_gym_packages

    run = Run(**json.loads((scratch / "settings.json").read_text()))
    if (release := versions()["sb3-hjdqn"]) != run.release:
        raise ValueError(f"the worker has sb3-hjdqn {release}, but the client has {run.release}")
    import_gym_packages(run.gym_packages, os.getcwd())
    env = make_env(run.env, run.hyperparams.get("env_kwargs", {}), run.env_kwargs)
    if fingerprint(env) != run.problem:
        raise ValueError(f"{run.env} is another problem on the worker than it was on the client")

    (scratch / "run.yml").write_text(yaml.safe_dump({"default": run.hyperparams}))
    flags = [f"--algo={run.algo}", f"--env={run.env}", f"--seed={run.seed}", f"--device={run.device}"]
    flags += [f"--conf-file={scratch / 'run.yml'}", f"--log-folder={scratch / 'logs'}", "--eval-freq=-1", "--verbose=0"]
    for flag, values in [("--env-kwargs", run.env_kwargs), ("--gym-packages", run.gym_packages)]:
        flags += [flag, *values] if values else []
    scores = zoo.train(flags).cost_ratios
    if scores is None or scores.latest is None or scores.curve[-1]["steps"] != scores.model.num_timesteps:
        raise RuntimeError("the final model could not be scored; the log has a warning that says why")
    software = versions() | {"python": platform.python_version()}
    return {
        "curve": scores.curve,
        "uncontrolled_ratio": scores.uncontrolled_ratio(),
        "reference": scores.latest.reference,
        "no_optimum": scores.latest.no_optimum,
        "versions": software,
    }


def _main(scratch: Path) -> None:
    threading.Thread(target=_end_with_parent, args=[scratch], daemon=True).start()
    result: dict[str, Any] = {"error": "the run was interrupted"}
    try:
        result = _train_here(scratch)
    except Exception as error:
        result = {"error": f"{type(error).__name__}: {' '.join(str(error).split())}"}
        raise
    finally:
        (scratch / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
