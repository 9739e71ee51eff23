"""The report's figures. Each function takes what it shows, and returns a Matplotlib figure."""

import io
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from pde_envs import Trajectory
from pde_envs.problem import Array
from pde_envs.rendering import COLOURS, Surface, colour_limit, label, shown
from sb3_hjdqn.experiments.scoring import Curve

WIDTH = 11.0
FRAMES = 26
MOST_PANELS = 12
LINES: dict[str, dict[str, Any]] = {
    "Uncontrolled": {"color": "0.5"},
    "Learned": {"color": "tab:orange", "linewidth": 2.2},
    "Optimal": {"color": "black", "linestyle": "--", "linewidth": 1.2, "zorder": 3},
    "Riccati feedback": {"color": "tab:blue", "linewidth": 1.2},
}

Runs = Mapping[str, Trajectory]
Contents = tuple[dict[str, Any], dict[str, Figure], dict[str, Any]]  # a report's metrics, figures and other details


class QSlice(NamedTuple):
    """Q along one control at one state, less its value at the optimal control."""

    actuator: int
    time: float
    controls: Array
    learned: Array
    exact: Array


def panels(rows: int, columns: int, row_height: float, **shared: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(WIDTH, rows * row_height + 0.4), dpi=100, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def _grid(count: int) -> tuple[Figure, Any]:
    columns = min(count, 3) if count != 4 else 2
    figure, axes = panels(math.ceil(count / columns), columns, 2.6)
    for unused in axes.ravel()[count:]:
        unused.remove()
    return figure, axes.ravel()[:count]


def _limits(runs: Runs) -> dict[str, float]:
    """Each component, or picture, has one colour scale for all runs."""
    operators = next(iter(runs.values())).operators
    if operators.pictures:
        ends = [shown(operators, run.states[[0, -1]].T) for run in runs.values()]
        return {name: max(colour_limit(operators, name, each[name].T) for each in ends) or 1.0 for name in ends[0]}
    slices = operators.layout.slices
    return {
        name: max(max(run.states[:, entries].max(), -run.states[:, entries].min()) for run in runs.values()) or 1.0
        for name, entries in slices.items()
    }


def _at(run: Trajectory, step: int) -> dict[str, Array]:
    """Blank after a run has blown up."""
    return shown(run.operators, run.states[step] if step < len(run.states) else np.zeros_like(run.states[0]))


def _colour_bar(image: Any, axes: Any, component: str) -> None:
    image.figure.colorbar(image, ax=axes, label="state $y$" if component == "y" else label(component))


def states(runs: Runs) -> Figure:
    """Space-time plots in 1D and snapshots otherwise, for each component."""
    is_line = next(iter(runs.values())).operators.cell_type == "interval"
    return (_space_time if is_line else _snapshots)(runs, max(len(run.costs) for run in runs.values()))


def _thinned(rows: Array) -> Array:
    return rows[:: 1 + len(rows) // 800]


def _course(run: Trajectory, name: str) -> Array:
    """What is drawn of a run, with a row for each of up to 800 times."""
    states, pictures = _thinned(run.states), run.operators.pictures
    return (pictures[name] @ states.T).T if pictures else run.operators.on_mesh(states)[name]


def _space_time(runs: Runs, steps: int) -> Figure:
    operators, limits = next(iter(runs.values())).operators, _limits(runs)
    figure, axes = panels(len(limits), len(runs), 3.2 if len(limits) == 1 else 2.4, sharex=True, sharey=True)
    x, thinned = operators.mesh_points[:, 0], slice(None, None, 1 + len(operators.mesh_points) // 800)
    for row, (component, limit) in zip(axes, limits.items(), strict=True):
        courses = [_course(run, component)[:, thinned] for run in runs.values()]
        lowest = min(values.min() for values in courses)
        # A scale about zero would hide what a temperature in kelvin does.
        scale = {"cmap": "Reds", "vmin": lowest} if lowest > limit / 4 else {"cmap": COLOURS, "vmin": -limit}
        for panel, run, values in zip(row, runs.values(), courses, strict=True):
            image = panel.pcolormesh(_thinned(run.times), x[thinned], values.T, vmax=limit, **scale)
        row[0].set_ylabel("position $x$")
        _colour_bar(image, row, component)
    for top, bottom, (name, run) in zip(axes[0], axes[-1], runs.items(), strict=True):
        top.set_title(f"{name}: J = {run.cost:.5g}")
        bottom.set(xlabel="time $t$", xlim=(0, steps * operators.dt))
    return figure


def _snapshots(runs: Runs, steps: int) -> Figure:
    operators, limits = next(iter(runs.values())).operators, _limits(runs)
    snapshots, surface = [0, steps // 10, steps // 4, steps // 2, steps], Surface(operators)
    height = 2.15 * min(surface.aspect, 1) ** 0.6
    figure, axes = panels(len(limits) * len(runs), len(snapshots), height, sharex=True, sharey=True)
    for rows, (component, limit) in zip(np.split(axes, len(limits)), limits.items(), strict=True):
        for row, (name, run) in zip(rows, runs.items(), strict=True):
            for panel, step in zip(row, snapshots, strict=True):
                image = surface.draw(panel, _at(run, step)[component], limit)
                panel.set_title(f"{name}, t = {step * operators.dt:.3g}", fontsize=10)
                panel.label_outer()
        _colour_bar(image, rows, component)
    return figure


def animation(runs: Runs) -> bytes | None:
    """The runs of a 2D or 3D problem side by side, with a row for each component, as a GIF."""
    operators, limits = next(iter(runs.values())).operators, _limits(runs)
    if operators.cell_type == "interval":
        return None
    figure, axes = panels(len(limits), len(runs), 3.3, sharey=True)
    canvas, surface, images, frames = FigureCanvasAgg(figure), Surface(operators), {}, []
    for row, (component, limit) in zip(axes, limits.items(), strict=True):
        for panel, (name, run) in zip(row, runs.items(), strict=True):
            images[name, component] = surface.draw(panel, _at(run, 0)[component], limit)
            panel.set_title(name)
            panel.label_outer()
        _colour_bar(images[name, component], row, component)
    clock = figure.suptitle("t = 0")
    for artist in (*images.values(), clock):
        artist.set_animated(True)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    for step in np.linspace(0, max(len(run.costs) for run in runs.values()), FRAMES).round().astype(int):
        canvas.restore_region(background)
        for (name, component), image in images.items():
            surface.update(image, _at(runs[name], step)[component])
            figure.draw_artist(image)
        clock.set_text(f"t = {step * operators.dt:.3g}")
        figure.draw_artist(clock)
        frames.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    # One palette of the colour scale and the text's greys is far quicker than finding one for each frame.
    colours = np.vstack([colormaps[COLOURS](np.linspace(0, 1, 240)), colormaps["gray"](np.linspace(0, 1, 16))])
    palette = Image.new("P", (1, 1))
    palette.putpalette((255 * colours[:, :3]).round().astype(np.uint8).tobytes())
    frames = [frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames]
    stream = io.BytesIO()
    frames[0].save(stream, "GIF", save_all=True, append_images=frames[1:], duration=160, loop=0)
    return stream.getvalue()


def norms_by_field(run: Trajectory) -> dict[str, Array]:
    return {field: run.norms(field) for field in run.operators.layout.fields}


def series_of(runs: Runs) -> dict[str, tuple[dict[str, Array], Array]]:
    return {name: (norms_by_field(run), run.costs) for name, run in runs.items()}


def norms_and_costs(series: Mapping[str, tuple[Mapping[str, Array], Array]], dt: float, marks: list[float]) -> Figure:
    """`series` holds each run's norms by field and its step costs; `marks` are times to draw a line at."""
    fields = list(next(iter(series.values()))[0])
    figure, axes = panels(len(fields), 2, 3.2 if len(fields) == 1 else 2.4)
    norm_panels, cost_panel = axes[:, 0], axes[0, 1]
    for unused in axes[1:, 1]:
        unused.remove()
    cost_panel.set_subplotspec(cost_panel.get_gridspec()[:, 1])
    for name, (norms, costs) in series.items():
        for field, panel in zip(fields, norm_panels, strict=True):
            panel.plot(dt * np.arange(len(norms[field])), norms[field], label=name, **LINES[name])
            panel.set(xlabel="time $t$", ylabel=f"$L^2$ norm of {label(field)}")
        cost_panel.plot(dt * np.arange(1, len(costs) + 1), costs.cumsum(), **LINES[name])
    cost_panel.set(xlabel="time $t$", ylabel="cost up to $t$")
    for panel in (*norm_panels, cost_panel):
        for time in marks:
            panel.axvline(time, color="0.85", zorder=0)
        ends = [line.get_ydata()[-1] for line in panel.lines[: len(series)] if len(line.get_ydata())]
        if marks and max(ends) > 30 * min(ends) > 0:
            highest = max(np.max(line.get_ydata(), initial=0) for line in panel.lines[: len(series)])
            panel.set_yscale("log")
            panel.set_ylim(max(panel.get_ylim()[0], 1e-6 * highest), 2 * highest)
    norm_panels[0].legend()
    return figure


def courses(lines: Mapping[str, Mapping[str, Array]], dt: float | None = None) -> Figure:
    """A panel for each quantity, with a line for each run. Without `dt`, time is counted in steps."""
    quantities = list(lines["Learned"])[:MOST_PANELS]
    figure, axes = _grid(len(quantities))
    for quantity, panel in zip(quantities, axes, strict=True):
        for name, values in ((name, each[quantity]) for name, each in lines.items() if quantity in each):
            panel.plot((dt or 1) * np.arange(len(values)), values, label=name, **LINES[name])
        panel.set_xlabel("time $t$" if dt else "step")
        panel.set_ylabel(quantity, parse_math=False)
    axes[0].legend()
    return figure


def controls(by_run: Mapping[str, Array], dt: float | None) -> Figure:
    return _entries("control", by_run, dt)


def observations(by_run: Mapping[str, Any]) -> Figure:
    return _entries("observation", by_run, None)


def _entries(what: str, by_run: Mapping[str, Array], dt: float | None) -> Figure:
    """Each run has a row for each step. A few columns get a panel each, and many one map for each run."""
    if (count := by_run["Learned"].shape[1]) <= MOST_PANELS:
        return courses(
            {name: {f"{what} {i + 1}": rows[:, i] for i in range(count)} for name, rows in by_run.items()}, dt
        )
    figure, (axes,) = panels(1, len(by_run), 3.2, sharex=True, sharey=True)
    limit = max(abs(rows[np.isfinite(rows)]).max(initial=0) for rows in by_run.values()) or 1.0
    for panel, (name, rows) in zip(axes, by_run.items(), strict=True):
        extent = (0, (dt or 1) * max(len(rows), 1), 0.5, count + 0.5)
        image = panel.imshow(rows.T, COLOURS, aspect="auto", origin="lower", extent=extent, vmin=-limit, vmax=limit)
        panel.set(title=name, xlabel="time $t$" if dt else "step")
    axes[0].set(ylabel=f"entry of the {what}", xlim=(0, (dt or 1) * max(1, *map(len, by_run.values()))))
    figure.colorbar(image, ax=axes, label=what)
    return figure


def across_range(episodes: list[dict[str, Any]], corners: list[dict[str, Any]]) -> Figure:
    """The cost ratio against each parameter that varies. A cross at the top is an episode that blew up."""
    names = [name for name in episodes[0]["parameters"] if len({each["parameters"][name] for each in episodes}) > 1]
    figure, axes = _grid(len(names))
    worst = max([*episodes, *corners], key=lambda each: each["cost_ratio"])
    is_wide = worst["cost_ratio"] > 10 and all(each["cost_ratio"] > 0 for each in episodes)
    groups: dict[str, Any] = {
        "Drawn": (episodes, {"color": "tab:orange"}),
        "Corners": (corners, {"color": "tab:blue", "marker": "s"}),
        "Worst": ([worst], {"s": 160, "facecolor": "none", "edgecolor": "black"}),
    }
    for name, panel in zip(names, axes, strict=True):
        for group, (members, style) in groups.items():
            if members:
                x, ratios = np.array([(each["parameters"][name], each["cost_ratio"]) for each in members]).T
                panel.scatter(x, ratios, label=group, **style)
                panel.plot(lost := x[ratios == np.inf], 0 * lost + 0.97, "kx", transform=panel.get_xaxis_transform())
        panel.axhline(1, **LINES["Optimal"])
        panel.set(xlabel=name, ylabel="cost ratio", yscale="log" if is_wide else "linear")
    axes[0].legend()
    return figure


def training(curve: Curve, reference: str | None = None) -> Figure:
    """:param reference: Its name, where there is no optimum."""
    figure, ((left, right),) = panels(1, 2, 3.2)
    style = {"marker": "o", **LINES["Learned"]}

    def column(name: str) -> Array:
        return np.array([point.get(name, math.nan) for point in curve])

    if reference is None:
        left.plot(column("steps"), 100 * (column("cost_ratio") - 1), **style)
        left.axhline(0, **LINES["Optimal"])
        excess_axis(left, 100 * (column("cost_ratio").min() - 1))
        right.semilogy(column("steps"), column("relative_state_error"), **style)
        right.set_ylabel("relative state error")
    else:
        left.plot(column("steps"), column("cost_ratio"), **style)
        left.axhline(1, **LINES["Optimal"])
        left.set_ylabel(f"cost over that of {reference}")
        right.plot(column("steps"), column("cost"), **style)
        right.set_ylabel("cost")
    for panel in (left, right):
        panel.set_xlabel("training steps")
    return figure


def excess_axis(panel: Any, lowest: float, top: float | None = None) -> None:
    """The vertical axis for a cost's excess over the optimum, in percent."""
    panel.set_yscale("symlog", linthresh=1)
    panel.set_ylim(min(0, lowest) - 0.3, top)
    panel.yaxis.set_major_formatter("{x:g}%")
    panel.set_ylabel("cost ratio, less 1")


def q_function(slices: list[list[QSlice]]) -> Figure:
    """Each list holds the slices along one control."""
    figure, axes = _grid(len(slices))
    for panel, along_control in zip(axes, slices, strict=True):
        for cut, colour in zip(along_control, ("tab:orange", "tab:blue"), strict=False):
            panel.plot(cut.controls, cut.learned, color=colour, linewidth=2, label=f"Learned, t = {cut.time:.3g}")
            panel.plot(cut.controls, cut.exact, **LINES["Optimal"], label="Exact" if colour == "tab:blue" else None)
        panel.set(xlabel=f"control $u_{{{cut.actuator + 1}}}$", ylabel="$Q(y, u) - Q(y, u^*)$")
    axes[0].legend()
    return figure


def png(figure: Figure) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format="png")
    return stream.getvalue()
