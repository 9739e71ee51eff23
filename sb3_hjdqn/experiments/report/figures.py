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
from pde_envs.rendering import COLOURS, Surface
from sb3_hjdqn.experiments.scoring import Curve

WIDTH = 11.0
FRAMES = 26
LINES: dict[str, dict[str, Any]] = {
    "Uncontrolled": {"color": "0.5"},
    "Learned": {"color": "tab:orange", "linewidth": 2.2},
    "Optimal": {"color": "black", "linestyle": "--", "linewidth": 1.2, "zorder": 3},
}

Runs = Mapping[str, Trajectory]


class QSlice(NamedTuple):
    """Q along one control at one state, less its value at the optimal control."""

    time: float
    controls: Array
    learned: Array
    exact: Array


def panels(rows: int, columns: int, row_height: float, **shared: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(WIDTH, rows * row_height + 0.4), dpi=100, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def _panel_per_control(count: int) -> tuple[Figure, Any]:
    columns = min(count, 3) if count != 4 else 2
    figure, axes = panels(math.ceil(count / columns), columns, 2.6)
    for unused in axes.ravel()[count:]:
        unused.remove()
    return figure, axes.ravel()[:count]


def _limit(runs: Runs) -> float:
    return max(max(run.states.max(), -run.states.min()) for run in runs.values()) or 1.0


def _at(run: Trajectory, step: int) -> Array:
    """Blank after a run has blown up."""
    return run.states[step] if step < len(run.states) else np.zeros_like(run.states[0])


def states(runs: Runs) -> Figure:
    """Space-time plots in 1D, snapshots otherwise, on one colour scale."""
    operators, limit = next(iter(runs.values())).operators, _limit(runs)
    steps = max(len(run.costs) for run in runs.values())
    if operators.cell_type == "interval":
        figure, axes = panels(1, len(runs), 3.2, sharex=True, sharey=True)
        x, thinned = operators.coordinates[:, 0], slice(None, None, 1 + len(operators.coordinates) // 800)
        for panel, (name, run) in zip(axes[0], runs.items(), strict=True):
            every = 1 + len(run.states) // 800
            values = run.states[::every, thinned].T
            image = panel.pcolormesh(run.times[::every], x[thinned], values, cmap=COLOURS, vmin=-limit, vmax=limit)
            panel.set(title=f"{name}: J = {run.cost:.5g}", xlabel="time $t$", xlim=(0, steps * operators.dt))
        axes[0, 0].set_ylabel("position $x$")
    else:
        snapshots, surface = [0, steps // 10, steps // 4, steps // 2, steps], Surface(operators)
        figure, axes = panels(len(runs), len(snapshots), 2.15 * min(surface.aspect, 1) ** 0.6, sharex=True, sharey=True)
        for row, (name, run) in zip(axes, runs.items(), strict=True):
            for panel, step in zip(row, snapshots, strict=True):
                image = surface.draw(panel, _at(run, step), limit)
                panel.set_title(f"{name}, t = {step * operators.dt:.3g}", fontsize=10)
                panel.label_outer()
    figure.colorbar(image, ax=axes, label="state $y$")
    return figure


def animation(runs: Runs) -> bytes:
    """The runs of a 2D or 3D problem side by side, as a GIF."""
    operators, limit = next(iter(runs.values())).operators, _limit(runs)
    figure, axes = panels(1, len(runs), 3.3, sharey=True)
    canvas, surface, images, frames = FigureCanvasAgg(figure), Surface(operators), [], []
    for panel, (name, run) in zip(axes[0], runs.items(), strict=True):
        images.append(surface.draw(panel, run.states[0], limit))
        panel.set_title(name)
        panel.label_outer()
    figure.colorbar(images[0], ax=axes, label="state $y$")
    clock = figure.suptitle("t = 0")
    for artist in (*images, clock):
        artist.set_animated(True)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    for step in np.linspace(0, max(len(run.costs) for run in runs.values()), FRAMES).round().astype(int):
        canvas.restore_region(background)
        for image, run in zip(images, runs.values(), strict=True):
            surface.update(image, _at(run, step))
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


def norms_and_costs(series: Mapping[str, tuple[Array, Array]], dt: float, marks: list[float]) -> Figure:
    """`series` holds each run's state norms and step costs; `marks` are times to draw a line at."""
    figure, ((norm_panel, cost_panel),) = panels(1, 2, 3.2)
    for name, (norms, costs) in series.items():
        norm_panel.plot(dt * np.arange(len(norms)), norms, label=name, **LINES[name])
        cost_panel.plot(dt * np.arange(1, len(costs) + 1), costs.cumsum(), **LINES[name])
    norm_panel.set(xlabel="time $t$", ylabel=r"state norm $\|y(t)\|_{L^2}$")
    cost_panel.set(xlabel="time $t$", ylabel="cost up to $t$")
    for panel in (norm_panel, cost_panel):
        for time in marks:
            panel.axvline(time, color="0.85", zorder=0)
        ends = [line.get_ydata()[-1] for line in panel.lines[: len(series)] if len(line.get_ydata())]
        if marks and max(ends) > 30 * min(ends) > 0:
            highest = max(np.max(line.get_ydata(), initial=0) for line in panel.lines[: len(series)])
            panel.set_yscale("log")
            panel.set_ylim(max(panel.get_ylim()[0], 1e-6 * highest), 2 * highest)
    norm_panel.legend()
    return figure


def controls(runs: Runs) -> Figure:
    figure, axes = _panel_per_control(next(iter(runs.values())).controls.shape[1])
    for index, panel in enumerate(axes):
        for name, run in runs.items():
            panel.plot(run.times[:-1], run.controls[:, index], label=name, **LINES[name])
        panel.set(xlabel="time $t$", ylabel=f"control $u_{{{index + 1}}}$")
    axes[0].legend()
    return figure


def training(curve: Curve) -> Figure:
    figure, ((ratio_panel, error_panel),) = panels(1, 2, 3.2)
    steps = [point["steps"] for point in curve]
    ratios = np.array([point["cost_ratio"] for point in curve])
    ratio_panel.plot(steps, 100 * (ratios - 1), marker="o", **LINES["Learned"])
    ratio_panel.axhline(0, **LINES["Optimal"])
    excess_axis(ratio_panel, 100 * (ratios.min() - 1))
    ratio_panel.set_xlabel("training steps")
    error_panel.semilogy(steps, [point["relative_state_error"] for point in curve], marker="o", **LINES["Learned"])
    error_panel.set(xlabel="training steps", ylabel="relative state error")
    return figure


def excess_axis(panel: Any, lowest: float, top: float | None = None) -> None:
    """The vertical axis for a cost's excess over the optimum, in percent."""
    panel.set_yscale("symlog", linthresh=1)
    panel.set_ylim(min(0, lowest) - 0.3, top)
    panel.yaxis.set_major_formatter("{x:g}%")
    panel.set_ylabel("cost ratio, less 1")


def q_function(slices: list[list[QSlice]]) -> Figure:
    """`slices[i]` holds the slices along control i."""
    figure, axes = _panel_per_control(len(slices))
    for index, (panel, along_control) in enumerate(zip(axes, slices, strict=True)):
        for cut, colour in zip(along_control, ("tab:orange", "tab:blue"), strict=False):
            panel.plot(cut.controls, cut.learned, color=colour, linewidth=2, label=f"Learned, t = {cut.time:.3g}")
            panel.plot(cut.controls, cut.exact, **LINES["Optimal"], label="Exact" if colour == "tab:blue" else None)
        panel.set(xlabel=f"control $u_{{{index + 1}}}$", ylabel="$Q(y, u) - Q(y, u^*)$")
    axes[0].legend()
    return figure


def png(figure: Figure) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format="png")
    return stream.getvalue()
