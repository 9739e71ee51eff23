"""Sends the runs that are still to do through Dask, and stores each result as it comes back."""

import argparse
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict

import dask
from dask.system import CPU_COUNT
from distributed import Client, Future, LocalCluster, as_completed
from tqdm import tqdm

from sb3_hjdqn import storage
from sb3_hjdqn.experiments.comparison import worker
from sb3_hjdqn.experiments.comparison.page import check_outputs, write_results
from sb3_hjdqn.experiments.comparison.plan import Result, Run, plan

# Dask's watch over its own threads would take a twentieth of a core from the runs.
QUIET = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "500ms"}
POLL_SECONDS = 0.5
NO_WORKERS = (
    "The scheduler has no workers, and {} runs are waiting. Start one, or press Ctrl-C: finished runs are kept."
)


def compare(options: argparse.Namespace) -> int:
    """Run the comparison that the flags of `hjdqn compare` describe, and return the exit status."""
    runs, out = plan(options), options.out
    check_outputs(out)
    out.mkdir(parents=True, exist_ok=True)
    results = [run.stored_result(out) for run in runs]
    to_do = {index: run for index, run in enumerate(runs) if results[index] is None}
    print(f"{len(runs)} runs, {len(runs) - len(to_do)} of them already finished", flush=True)
    try:
        with tqdm(total=len(to_do), unit="run", disable=None if to_do else True) as progress:
            for count, (index, result, files) in enumerate(_train(to_do, options), 1):
                run, results[index] = runs[index], result
                if "error" in result:
                    with storage.replacing(run.folder(out) / "log.txt") as log:
                        log.write(files.get("log.txt", b""))
                    outcome = f"FAILED: {result['error']} (see {run.folder(out) / 'log.txt'})"
                else:
                    run.store(out, result, files)
                    outcome = f"cost ratio {result['curve'][-1]['cost_ratio']:.4f}"
                    outcome += f" against {result['reference']}" if result["no_optimum"] else ""
                with progress.external_write_mode():
                    print(f"[{count}/{len(to_do)}] {run}: {outcome}", flush=True)
                progress.update()
    finally:
        print(write_results(runs, results, out))
    return int(any(result is None or "error" in result for result in results))


def _train(runs: dict[int, Run], options: argparse.Namespace) -> Iterator[tuple[int, Result, dict[str, bytes]]]:
    if not runs:
        return
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(QUIET))
        client = stack.enter_context(Client(options.scheduler or stack.enter_context(local_cluster(options.jobs))))
        indices = {
            client.submit(worker.train, asdict(run), os.getcwd(), priority=-index, pure=False): index
            for index, run in runs.items()
        }
        for future in _as_they_end(list(indices), client):
            try:
                result, files = future.result()
            except Exception as error:  # such as a run that has taken down several workers
                result, files = {"error": f"{type(error).__name__}: {error}"}, {}
            yield indices.pop(future), result, files
            future.release()


def _as_they_end(futures: list[Future], client: Client) -> Iterator[Future]:
    """Says so when nobody is left to work. It goes on waiting, since a queue may yet start more workers."""
    ended, had_workers = as_completed(futures), True
    while not ended.is_empty():
        if ended.has_ready():
            yield next(ended)
            continue
        has_workers = bool(client.nthreads())
        if has_workers != had_workers:
            tqdm.write("A worker has joined." if has_workers else NO_WORKERS.format(ended.count()), sys.stderr)
        had_workers = has_workers
        time.sleep(POLL_SECONDS)


def local_cluster(jobs: int | None) -> LocalCluster:
    """Its threads only wait for the runs' processes. Tasks travel in memory, so other users cannot send any."""
    return LocalCluster(
        n_workers=1,
        threads_per_worker=jobs or CPU_COUNT,
        processes=False,
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=None,
        silence_logs=logging.ERROR,
    )
