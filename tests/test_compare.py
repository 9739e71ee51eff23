import csv
import json
import math
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from distributed import Client

from sb3_hjdqn.experiments.cli import _parser, main
from sb3_hjdqn.experiments.comparison import dispatch
from sb3_hjdqn.experiments.comparison.dispatch import local_cluster
from sb3_hjdqn.experiments.comparison.fingerprint import fingerprint
from sb3_hjdqn.experiments.comparison.page import COLUMNS, write_results
from sb3_hjdqn.experiments.comparison.plan import Run, make_env, plan
from sb3_hjdqn.experiments.comparison.summary import Summary
from sb3_hjdqn.experiments.scoring import Trial

SHORT = "--envs PDE-Lin1D-v0 -n 40 --env-kwargs horizon:0.1 --out out"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def compare(flags):
    return main(["compare", *flags.split()])


def rows():
    with open("out/results.csv", newline="") as file:
        return list(csv.DictReader(file))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def test_a_failed_run_is_reported_and_a_second_command_repeats_only_what_it_must(capsys):
    Path("mine").mkdir()
    Path("mine/td3.yml").write_text("default: {policy: NoSuchPolicy, n_timesteps: 1}")
    assert compare(f"--algos td3 hjdqn --seeds 1 --conf-dir mine {SHORT}") == 1
    failed, finished = rows()
    assert (failed["status"], failed["cost_ratio"]) == ("failed", "") and "NoSuchPolicy" in failed["error"]
    assert "Traceback" in Path("out", failed["folder"], "log.txt").read_text()
    assert "NoSuchPolicy" in Path("out/index.html").read_text() and "FAILED" in capsys.readouterr().out
    assert (finished["algo"], finished["seed"], finished["steps"]) == ("hjdqn", "0", "40")
    assert float(finished["seconds"]) > 0 and "torch" in json.loads(finished["versions"])
    assert main(["report", f"out/{finished['folder']}"]) == 0
    metrics = json.loads(Path("out", finished["folder"], "report/metrics.json").read_text())
    assert metrics["cost_ratio"] == pytest.approx(float(finished["cost_ratio"]))
    no_control = Trial(None, make_env("PDE-Lin1D-v0", {"horizon": 0.1}, [])).score(controlled=False)
    assert float(finished["uncontrolled_ratio"]) == pytest.approx(no_control.cost_ratio)

    assert compare(f"--algos td3 hjdqn --seeds 1 {SHORT}") == 0
    assert "1 of them already finished" in capsys.readouterr().out and rows()[1] == finished
    assert compare(f"--algos hjdqn --seeds 1 {SHORT}") == 0 and rows() == [finished]
    (shorter,) = plan(_parser().parse_args(f"compare --algos hjdqn --seeds 1 {SHORT} -n 20".split()))
    assert shorter.hyperparams["n_timesteps"] == 20 and shorter.stored_result(Path("out")) is None

    stored = Path("out", finished["folder"], "result.json")
    for content, message in [(stored.read_text()[:-9], "is damaged"), ('{"format_version": 99}', "has format version")]:
        stored.write_text(content)
        assert compare(f"--algos hjdqn --seeds 1 {SHORT}") == 1
        assert f"{stored} {message}" in capsys.readouterr().err and stored.read_text() == content


def test_the_runs_of_a_killed_worker_go_to_the_other_and_take_no_rank_of_an_mpi_job(tmp_path, monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", "0")  # as `mpirun` starts the client and the workers
    Path("mine.py").write_text(
        "import os, pde_envs.registration as known\n"
        "assert 'OMPI_COMM_WORLD_RANK' not in os.environ\n"
        "known.register('Heat-nu0.1-v0', known.packaged_operators('LIN_1D'))"
    )

    def dask(command, *flags):
        folder = tmp_path / f"{command}{len(started)}"
        folder.mkdir()
        local = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", tmp_path / "address"]
        program = [sys.executable, "-m", f"distributed.cli.dask_{command}", *local, "--no-dashboard", *flags]
        started.append(psutil.Popen(program, cwd=folder, env=os.environ | {"TMPDIR": str(folder)}))
        return started[-1]

    started = []
    try:
        dask("scheduler", "--port", "0")
        victim, _ = (dask("worker", "--nthreads", "1", "--no-nanny") for _ in range(2))
        address = wait_for(
            lambda: Path("address").exists() and re.search(r"tcp://[\d.:]+", Path("address").read_text())
        )
        with Client(address[0]) as client:
            client.wait_for_workers(2, timeout=120)
        flags = f"compare --algos hjdqn --seeds 2 --gym-packages mine --scheduler {address[0]} {SHORT}"
        flags += " --envs Heat-nu0.1-v0"
        started.append(subprocess.Popen([sys.executable, "-m", "sb3_hjdqn.experiments.cli", *flags.split()]))
        (run,) = wait_for(victim.children)
        wait_for(lambda: run.memory_info().rss > 200e6)  # PyTorch has loaded
        victim.kill()
        assert started[-1].wait(200) == 0
        assert [(row["seed"], row["status"]) for row in rows()] == [("0", "finished"), ("1", "finished")]
        assert all(Path("out", row["folder"], "Heat-nu0.1-v0.zip").is_file() for row in rows())
        assert not list(tmp_path.glob("worker*/hjdqn-*")), "the orphaned run ends, and leaves nothing"
    finally:
        for process in started:
            process.kill()
            process.wait()


def test_the_local_cluster_listens_on_loopback_alone():
    before = set(psutil.Process().net_connections())  # Open MPI, which DOLFINx starts, has its own
    with local_cluster(1):
        opened = set(psutil.Process().net_connections()) - before
    assert {each.laddr.ip for each in opened} == {"127.0.0.1"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("index.html", "<title>Comparison</title> of my rods"),
        ("results.csv", "algo,env,seed\nmine,rod,1\n"),
        ("results.csv", ",".join([*COLUMNS, "my notes"])),
    ],
)
def test_a_users_own_file_is_not_replaced(name, content, capsys):
    Path("out").mkdir()
    Path("out", name).write_text(content)
    assert compare(SHORT) == 1 and f"{Path('out', name)} is not as" in capsys.readouterr().err
    assert [path.read_text() for path in Path("out").iterdir()] == [content]


def test_the_loss_of_the_last_worker_is_announced_and_the_runs_go_on_with_the_next(monkeypatch):
    def announce(message, _):
        messages.append(message)
        cluster.scale(1)

    messages = []
    monkeypatch.setattr(dispatch.tqdm, "write", announce)
    with local_cluster(1) as cluster, Client(cluster) as client:
        ended = dispatch._as_they_end([first := client.submit(abs, -1), client.submit(time.sleep, 1)], client)
        assert next(ended) is first
        cluster.scale(0)
        assert [future.status for future in ended] == ["finished"]
    assert "no workers, and 1 runs are waiting" in messages[0]


def test_the_flags_env_kwargs_add_to_the_files():
    env = make_env("PDE-Lin1D-v0", {"dt": 0.02, "horizon": 1}, ["horizon:0.1"]).unwrapped
    assert (env.dt, env.episode_steps) == (0.02, 5)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--algos hjdqn td4", "unknown algorithm 'td4'"),
        ("--envs PDE-Lin1d-v0", "PDE-Lin1D"),
        ("--envs CartPole-v1 --algos ppo", "with Box spaces"),
        ("--env-kwargs horizn:1", "horizn"),
        ("--conf-dir nowhere", "nowhere holds none"),
        ("--seeds 1e9", "at most 100,000 runs"),
    ],
)
def test_a_mistake_is_named_before_anything_trains(flags, message, capsys):
    assert compare(flags) == 1
    assert message in capsys.readouterr().err and not list(Path().iterdir())


def result(*ratios):
    rest = {"cost": 1, "optimal_cost": 1}
    curve = [
        {"steps": 10 * k, "seconds": k, "cpu_seconds": k, "cost_ratio": x, **rest} for k, x in enumerate(ratios, 1)
    ]
    return {"curve": curve, "uncontrolled_ratio": 7, "versions": {}}


def test_the_statistics_of_the_table():
    curves = [(1.04, 1.0), (1.05, 1.2), (2, 1.01), (3, 1.09), (9, math.inf)]
    summary = Summary([result(*curve) for curve in curves], 5)
    assert summary.ratio == pytest.approx((1.01 + 1.09 + 1.2) / 3) and summary.reached == 3
    assert (summary.until_good("steps"), summary.until_good("cpu_seconds")) == (20, 2)
    assert 1 <= summary.interval[0] < 1.02 and summary.interval[1] == math.inf
    assert Summary([result(2, 2), result(2, 1)], 2).until_good("steps") == math.inf
    assert Summary([result(1, 3)] * 4, 4).interval == (3, 3)


def test_names_and_errors_stay_text():
    run = Run("td3", "-1+cmd", 0, {"note": "<script>"}, ["x:<script>"], [], "cpu", "0", "0")
    write_results([run] * 3, [{"error": '=HYPERLINK("<script>")'}, result(math.inf, 2), None], Path("out"))
    assert [row["status"] for row in rows()] == ["failed", "finished", "unfinished"]
    assert (rows()[0]["env"], rows()[0]["error"][:2]) == ("'-1+cmd", "'=")
    assert "<script>" not in Path("out/index.html").read_text()


def test_a_result_of_format_1_is_found_under_its_digest_and_tabulated():
    content = (Path(__file__).parent / "data" / "result_v1.json").read_text()
    run, folder = Run(**json.loads(content)["settings"]), Path("out/runs/hjdqn/PDE-Lin1D-v0_seed0_6a69dcbbb2")
    folder.mkdir(parents=True)
    (folder / "result.json").write_text(content)
    write_results([run], [run.stored_result(Path("out"))], Path("out"))
    assert float(rows()[0]["cost_ratio"]) == pytest.approx(1.595108) and rows()[0]["ratio_version"] == "1"
    assert "An earlier release scored 1 of these runs" in Path("out/index.html").read_text()


def test_a_result_of_format_2_that_names_no_reference_is_against_the_optimum():
    content = (Path(__file__).parent / "data" / "result_v2.json").read_text()
    run, folder = Run(**json.loads(content)["settings"]), Path("out/runs/hjdqn/PDE-Lin1D-v0_seed0_209c5565c0")
    folder.mkdir(parents=True)
    (folder / "result.json").write_text(content)
    assert "No optimum" not in write_results([run], [run.stored_result(Path("out"))], Path("out"))
    (row,) = rows()
    assert float(row["cost_ratio"]) == pytest.approx(2.8684, abs=1e-4) and row["reference_cost"] == row["optimal_cost"]
    assert fingerprint(make_env(run.env, {}, run.env_kwargs)) == run.problem
