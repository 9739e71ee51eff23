"""The cylinder's drag and lift after training, and the animation of its wake: `python benchmarks/cylinder.py`."""

import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from harness import arguments, run_all, table
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from scipy.interpolate import CubicSpline

from pde_envs import rollout
from pde_envs.rendering import COLOURS, Surface, shown
from sb3_hjdqn import HJDQN

CYLINDER = "Cylinder-v0"
PROBES = {"12 probes": {}, "3 probes": {"sensors": [(0.3, 0.14), (0.3, 0.26), (0.42, 0.2)]}}
REFERENCES = {"Peak drag": 3.2274, "Peak lift": 0.9866, "Strouhal number": 0.3018}
UNSEEN_STARTS = range(1000, 1004)
HORIZON, SETTLED = 10, 6  # the figures are taken between these times, beyond any training episode
ANIMATION = Path(__file__).parents[1] / "docs" / "images" / "cylinder.gif"


def shedding():
    """Without control: the peak drag, the peak lift and the Strouhal number."""
    run = rollout(None, gym.make(CYLINDER), seed=0)
    drag, lift = (CubicSpline(run.times, run.outputs()[name]) for name in ("drag", "lift"))
    late, zeros = np.linspace(3, 4, 2000), lift.roots(extrapolate=False)[-7:]
    return drag(late).max(), lift(late).max(), 0.1 / np.mean(zeros[2:] - zeros[:-2])


def milliseconds_an_action(jets):
    env = gym.make(CYLINDER)
    env.reset(seed=0)
    started = time.process_time()
    for rate in jets:
        env.step([rate])
    return 1000 * (time.process_time() - started) / len(jets)


def check_solver():
    pairs = zip(REFERENCES.items(), shedding(), strict=True)
    rows = [[name, f"{ours:.4f}", exact, f"{ours / exact - 1:+.1%}"] for (name, exact), ours in pairs]
    table(["Without control", "Here", "Converged", "Error"], rows)
    k, rng = np.arange(160), np.random.default_rng(0)
    jets = {
        "None": 0 * k,
        "Uniformly random": rng.uniform(-1, 1, len(k)),
        "Full, at resonance": np.sign(np.sin(0.47 * k)),
    }
    rows = [[name, f"{milliseconds_an_action(0.01 * shares):.0f}"] for name, shares in jets.items()]
    table(["Jets", "CPU milliseconds an action"], rows)


def settled_figures(controller, probes):
    """From each start: the mean drag, the lift's root mean square and peak, and the jets' root mean square."""
    env, figures = gym.make(CYLINDER, horizon=HORIZON, **PROBES[probes]), []
    for seed in UNSEEN_STARTS:
        run = rollout(controller, env, seed=seed)
        late, outputs = run.times > SETTLED, run.outputs()
        drag, lift, jets = outputs["drag"][late], outputs["lift"][late], run.controls[late[1:]]
        figures.append([drag.mean(), np.sqrt(np.mean(lift**2)), abs(lift).max(), np.sqrt(np.mean(jets**2))])
    return np.array(figures).tolist()


def model_file(results, probes, steps, seed):
    return Path(results, f"cylinder_{probes.replace(' ', '_')}_{steps}_{seed}.zip")


def measure(results, probes, steps, seed):
    if not steps:
        return {"figures": settled_figures(None, probes), "seconds": 0}
    started = time.process_time()
    model = HJDQN("PDECnnPolicy", gym.make(CYLINDER, **PROBES[probes]), seed=seed).learn(steps)
    seconds = time.process_time() - started
    model.save(model_file(results, probes, steps, seed))
    return {"figures": settled_figures(model, probes), "seconds": seconds, "learned": not model.uses_start}


def row(name, result, free_drag):
    """Each figure is that of the worst start."""
    drag, lift, peak, jets = np.max(result["figures"], axis=0)
    controller = {True: "learned Q", False: "identified start", None: ""}[result.get("learned")]
    forces = [f"{drag:.3f}", f"{1 - drag / free_drag:z.1%}", f"{lift:.3f}", f"{peak:.3f}"]
    return [name, *forces, f"{jets:.5f}", controller, f"{result['seconds']:.0f}"]


def animate(model, path, steps=132, every=2):
    env = gym.make(CYLINDER)
    runs = {"No control": None, "HJDQN": model}
    runs = {name: rollout(each, env, steps=steps, seed=UNSEEN_STARTS[0]) for name, each in runs.items()}
    operators, figure = env.unwrapped.operators, Figure(figsize=(6.4, 2.9), dpi=94)
    canvas, surface = FigureCanvasAgg(figure), Surface(operators)
    figure.subplots_adjust(left=0.01, right=0.99, bottom=0.01, top=0.92, hspace=0.22)
    panels = []
    for axes, (name, run) in zip(figure.subplots(2), runs.items(), strict=True):
        artist = surface.draw(axes, np.zeros(len(operators.mesh_points)), limit=25)
        axes.set(xlabel="", ylabel="", xticks=[], yticks=[], facecolor="0.4")
        axes.set_title(name, loc="left", fontsize=10)
        panels.append((axes, artist, run, run.outputs()))

    # Few colours, and the same in every frame, keep the file small.
    colours = np.r_[colormaps[COLOURS](np.linspace(0, 1, 25))[:, :3], np.outer([0, 0.2, 0.4, 0.6, 1], [1, 1, 1])]
    palette, frames = Image.new("P", (1, 1)), []
    palette.putpalette(np.uint8(255 * colours).tobytes())
    for k in range(0, steps + 1, every):
        for axes, artist, run, outputs in panels:
            surface.update(artist, shown(operators, run.states[k])["vorticity"])
            text = f"t = {run.times[k]:.2f}   drag {outputs['drag'][k]:.2f}   lift {outputs['lift'][k]:+.2f}"
            axes.set_title(text, loc="right", fontsize=10, family="monospace")
        canvas.draw()
        picture = Image.fromarray(np.asarray(canvas.buffer_rgba())[..., :3])
        frames.append(picture.quantize(palette=palette, dither=Image.Dither.NONE))
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=100, loop=0)


if __name__ == "__main__":
    options = arguments(__doc__, steps=7500, first_seed=100, seeds=2, animation=ANIMATION)  # tuned on seeds below 10
    check_solver()
    folder, seeds = str(options.results), range(options.first_seed, options.first_seed + options.seeds)
    jobs = {"No control": ("12 probes", 0, 0)}
    jobs |= {f"{probes}, seed {seed}": (probes, options.steps, seed) for seed in seeds for probes in PROBES}
    results = run_all(partial(measure, folder), list(jobs.values()), "cylinder", options)
    free_drag = np.mean(results[jobs["No control"]]["figures"], axis=0)[0]
    header = ["Controller", "Mean drag", "Less by", "Lift, rms", "Lift, peak", "Q, rms", "Ends on", "CPU seconds"]
    table(header, [row(name, results[jobs[name]], free_drag) for name in sorted(jobs)])
    animate(HJDQN.load(model_file(folder, "12 probes", options.steps, seeds[0])), options.animation)
