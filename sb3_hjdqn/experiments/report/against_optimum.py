"""What the report shows where the optimum is known."""

from itertools import islice, product
from typing import Any

from pde_envs import Trajectory
from pde_envs.optimal.uncertainty import drawn_ranges
from pde_envs.optimal.yardstick import needs_draws
from sb3_hjdqn.experiments.report import figures
from sb3_hjdqn.experiments.report.figures import Contents
from sb3_hjdqn.experiments.report.q_function import hold_of, q_slices
from sb3_hjdqn.experiments.report.rate_limit import rate_limited_cost
from sb3_hjdqn.experiments.scoring import Score, Trial
from sb3_hjdqn.experiments.scoring.measures import field_errors

MOST_CORNERS = 8


def against_optimum(trial: Trial) -> Contents:
    """Where parameters are drawn, the score is over many episodes, and the rest is of the worst one."""
    if not trial.draws_parameters:
        return _one_problem(trial, trial.few_draws)
    result = trial.score(with_uncontrolled=True)
    episodes = result.episodes or []
    cases = [(each["cost_ratio"], trial.seed_of(draw), each["parameters"]) for draw, each in enumerate(episodes)]
    ranges = drawn_ranges(trial.pde)
    corners = [
        {"parameters": corner, "cost_ratio": trial.at(trial.seed, corner).score(draws=1).cost_ratio}
        for corner in _corners(ranges)
    ]
    cases += [(each["cost_ratio"], trial.seed, each["parameters"]) for each in corners]
    ratio, seed, parameters = max(cases, key=lambda case: case[0])
    drawn = {name: parameters[name] for name in ranges}
    metrics, pictures, details = _one_problem(trial.at(seed, drawn), few_draws=1, overall=result)
    return (
        metrics | {"corners": corners},
        pictures,
        details | {"worst": {"parameters": parameters, "cost_ratio": ratio}},
    )


def _corners(ranges: dict[str, tuple[float, float]]) -> list[dict[str, float]]:
    corners = [dict(zip(ranges, ends, strict=True)) for ends in islice(product(*ranges.values()), MOST_CORNERS + 1)]
    return corners if len(corners) <= MOST_CORNERS else []


def _one_problem(trial: Trial, few_draws: int, overall: Score | None = None) -> Contents:
    steps, seed, dt = trial.steps, trial.seed, trial.pde.dt
    # A problem that depends on time ends at T, and its data may too.
    learned = trial.run(steps if trial.pde.operators.depends_on_time else 4 * steps)
    horizons = 1 if learned.operators.depends_on_time else 4
    if learned.changed:  # a wrapper has moved a set-point, though perhaps only after T
        learned = trial.run(steps)
    operators = learned.operators
    runs, series, long_runs = {}, {}, {}

    def keep(name: str, run: Trajectory) -> None:
        """On a fine mesh, four horizons of states take a gigabyte."""
        series[name], runs[name] = (figures.norms_by_field(run), run.costs), run.first(steps)
        if operators.cell_type == "interval" and name != "Uncontrolled" and horizons > 1:
            long_runs[name] = run

    keep("Learned", learned)
    longer: dict[int, float] = {}
    ready = [learned]
    del learned
    if horizons > 1:  # the shorter runs are the first steps of the longest
        ready += [trial.run(4 * steps, draw=draw) for draw in range(1, few_draws if needs_draws(trial.pde) else 1)]
        longer[4] = trial.score(4 * steps, few_draws, ready=ready).cost_ratio
        keep("Optimal", trial.yardstick(4 * steps, ready[0]).run(seed))
        ready = [run.first(2 * steps) for run in ready]
        longer[2] = trial.score(2 * steps, few_draws, ready=ready).cost_ratio
        ready = [run.first(steps) for run in ready]
    result = overall or trial.score(ready=ready, with_uncontrolled=True)
    yardstick = trial.yardstick(steps, runs["Learned"])
    keep("Uncontrolled", yardstick.uncontrolled(seed, horizons * steps))
    runs = {"Uncontrolled": runs["Uncontrolled"], "Optimal": yardstick.run(seed), "Learned": runs["Learned"]}
    series = {name: series[name] for name in runs if name in series}

    metrics: dict[str, Any] = {
        **vars(result),
        **{f"cost_ratio_{n}T": longer.get(n) for n in (2, 4)},
        "rate_limited_cost": None if yardstick.is_random or overall else rate_limited_cost(trial, runs["Optimal"]),
        "optimum": yardstick.method,
    }
    drawn = {
        "states": figures.states(runs),
        "norms": figures.norms_and_costs(figures.series_of(runs), dt, []),
        "controls": figures.controls({name: runs[name].controls for name in ("Learned", "Optimal")}, dt),
    }
    if horizons > 1:
        drawn["continued"] = figures.norms_and_costs(series, dt, [n * steps * dt for n in (1, 2, 4)])
    if long_runs:
        drawn["continued_states"] = figures.states({name: long_runs[name] for name in ("Optimal", "Learned")})
    if yardstick.is_riccati and (slices := q_slices(trial, runs["Optimal"])):
        drawn["q"] = figures.q_function(slices)
    details = {
        "operators": operators,
        "yardstick": yardstick,
        "has_schedule": any(map(callable, operators.parameters.values.values())),
        "field_errors": field_errors(runs["Learned"], runs["Optimal"]),
        "animation": figures.animation(runs),
        "blew_up": {name: len(costs) * dt for name, (_, costs) in series.items() if len(costs) < horizons * steps},
        "hold": hold_of(trial),
    }
    return metrics, drawn, details
