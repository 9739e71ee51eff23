"""What the benchmarks share: one thread a run, each result saved as it finishes, and Markdown tables."""

import argparse
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from tqdm import tqdm

from pde_envs.registration import STANDARD_PROBLEMS

ENVIRONMENTS = list(STANDARD_PROBLEMS)


def arguments(description, **defaults):
    """The common flags, and one more for each keyword. A list takes several values."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at a time")
    parser.add_argument("--results", type=Path, default=Path(__file__).parent / "results", help="delete it to rerun")
    for name, default in defaults.items():
        kind = {"nargs": "+"} if isinstance(default, list) else {"type": type(default)}
        parser.add_argument(f"--{name.replace('_', '-')}", default=default, help=f"default: {default}", **kind)
    return parser.parse_args()


def run_all(function, jobs, name, options):
    """`function(*job)` for each job that `results/<name>.jsonl` does not hold yet."""
    path = options.results / f"{name}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = path.read_text().splitlines() if path.exists() else []
    results = {tuple(job): result for job, result in map(json.loads, lines)}
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        futures = {pool.submit(function, *job): job for job in jobs if job not in results}
        for future in tqdm(as_completed(futures), total=len(futures), disable=None):
            results[futures[future]] = future.result()
            with path.open("a") as file:
                file.write(json.dumps([futures[future], future.result()]) + "\n")
    return {job: results[job] for job in jobs}


def table(header, rows):
    print()
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")
