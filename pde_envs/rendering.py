"""A state's components, or its problem's pictures: a curve in 1D, a colour map in 2D, and the middle slice in 3D."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.tri import Triangulation

from pde_envs.discrete.nodes import Indices, position_keys
from pde_envs.discrete.operators import Operators
from pde_envs.problem import Array

COLOURS = "RdBu_r"
SATURATED = 0.03  # the share of the domain in which a picture may exceed its colour scale

# How a cell splits into triangles, by its number of nodes, which are in VTK's order.
TRIANGLES = {
    3: [[0, 1, 2]],
    4: [[0, 1, 2], [0, 2, 3]],
    6: [[0, 3, 5], [3, 1, 4], [5, 4, 2], [3, 4, 5]],
    9: [[0, 4, 8], [4, 1, 8], [1, 5, 8], [5, 2, 8], [2, 6, 8], [6, 3, 8], [3, 7, 8], [7, 0, 8]],
}


class Surface:
    """Draws values at the mesh's points, for a 2D or 3D problem, in the (x₁, x₂) plane."""

    def __init__(self, operators: Operators) -> None:
        points, cells = operators.mesh_points, operators.cell_nodes
        if operators.cell_type in ("triangle", "quadrilateral"):
            self._nodes: Indices = np.arange(len(points))
            triangles = cells[:, TRIANGLES[cells.shape[1]]].reshape(-1, 3)
        else:
            height = points[:, 2] - (points[:, 2].min() + points[:, 2].max()) / 2
            nodes = np.unique(cells[(height[cells].min(axis=1) <= 0) & (height[cells].max(axis=1) >= 0)])
            nodes = nodes[np.argsort(abs(height[nodes]), kind="stable")]
            # Of the nodes that lie above each other, keep the one nearest to the slice.
            self._nodes = nodes[np.unique(position_keys(points[nodes, :2]), axis=1, return_index=True)[1]]
            triangles = None
        self._triangulation = Triangulation(points[self._nodes, 0], points[self._nodes, 1], triangles)
        self.aspect = np.ptp(points[:, 1]) / np.ptp(points[:, 0])

    def draw(self, axes: Axes, state: Array, limit: float) -> Any:
        axes.set(xlabel="$x_1$", ylabel="$x_2$", aspect="equal")
        axes.margins(0)
        values = state[self._nodes]
        return axes.tripcolor(self._triangulation, values, shading="gouraud", cmap=COLOURS, vmin=-limit, vmax=limit)

    def update(self, artist: Any, state: Array) -> None:
        artist.set_array(state[self._nodes])


def label(component: str) -> str:
    return f"${component}$" if len(component) == 1 else component


def shown(operators: Operators, state: Array) -> dict[str, Array]:
    """What is drawn, at the mesh's points."""
    return {name: matrix @ state for name, matrix in operators.pictures.items()} or operators.on_mesh(state)


def colour_limit(operators: Operators, name: str, values: Array) -> float:
    """The end of the scale for these values. A picture's may be so large in a thin layer that nothing else shows."""
    sizes, cells = abs(values), operators.cell_nodes
    if name not in operators.pictures or operators.cell_type == "interval":
        return sizes.max()
    boxes = np.ptp(operators.mesh_points[cells], axis=1).prod(axis=1)
    shares = np.bincount(cells.ravel(), np.repeat(boxes, cells.shape[1]))  # of the domain, roughly
    return np.quantile(sizes, 1 - SATURATED, axis=-1, weights=shares, method="inverted_cdf").max() or sizes.max()


class _Panel:
    """One component or picture. Its scale widens to hold the largest value of the episode."""

    def __init__(self, axes: Axes, operators: Operators, component: str, surface: Surface | None) -> None:
        self._axes, self._surface, self._limit = axes, surface, 0.0
        self._limit_for = partial(colour_limit, operators, component)
        x = operators.mesh_points[:, 0]
        if surface is None:
            (self._artist,) = axes.plot(x, 0 * x)
            axes.set(xlabel="$x$", ylabel=label(component), xlim=(x.min(), x.max()))
            profiles = operators.on_mesh(operators.actuator_profiles)
            for covered in profiles.get(component, np.any(list(profiles.values()), axis=0)) != 0:
                for start, stop in np.flatnonzero(np.diff(np.r_[False, covered, False])).reshape(-1, 2):
                    axes.axvspan(x[start], x[stop - 1], color="0.92")
        else:
            self._artist = surface.draw(axes, 0 * x, 1)
            axes.figure.colorbar(self._artist, label=label(component))

    def update(self, values: Array, time: float) -> None:
        self._limit = max(self._limit if time else 1e-12, self._limit_for(values))
        if self._surface is None:
            self._artist.set_ydata(values)
            self._axes.set_ylim(-1.05 * self._limit, 1.05 * self._limit)
        else:
            self._surface.update(self._artist, values)
            self._artist.set_clim(-self._limit, self._limit)  # type: ignore[attr-defined]


class Renderer:
    """The figure behind `PDEEnv.render`."""

    def __init__(self, operators: Operators, *, in_window: bool) -> None:
        self._operators, self._in_window = operators, in_window
        names = list(operators.pictures or operators.components)
        surface = None if operators.cell_type == "interval" else Surface(operators)
        rows, is_strip = len(names), surface is not None and surface.aspect < 0.3
        size = (9.6, 2.4 * rows) if is_strip else (6.4, max(4.8, 2.4 * rows))
        margins = {"left": 0.07, "right": 1.0, "bottom": 0.2 / rows} if is_strip else {}
        if in_window:
            from matplotlib import pyplot

            self._figure = pyplot.figure(figsize=size, dpi=100)
            if self._figure.canvas.required_interactive_framework:
                pyplot.show(block=False)
        else:
            self._figure = Figure(figsize=size, dpi=100)
            self._canvas = FigureCanvasAgg(self._figure)
        self._axes = self._figure.subplots(rows, squeeze=False, sharex=True, gridspec_kw=margins)[:, 0]
        self._panels = {
            name: _Panel(axes, operators, name, surface) for name, axes in zip(names, self._axes, strict=True)
        }
        for axes in self._axes[:-1]:
            axes.set_xlabel("")

    def draw(self, state: Array, time: float) -> Any:
        for name, values in shown(self._operators, state).items():
            self._panels[name].update(values, time)
        self._axes[0].set_title(f"t = {time:.4g}")
        if self._in_window:
            if self._figure.canvas.required_interactive_framework:  # without a screen, nobody would see it
                self._figure.canvas.draw_idle()
                self._figure.canvas.flush_events()
            return None
        self._canvas.draw()
        return np.asarray(self._canvas.buffer_rgba())[..., :3].copy()

    def close(self) -> None:
        if self._in_window:
            from matplotlib import pyplot

            pyplot.close(self._figure)
