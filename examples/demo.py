"""Learn a controller for the 1D problem, and compare it with no control and with Riccati feedback."""

import sys
from pathlib import Path

import gymnasium as gym

from pde_envs import rollout
from pde_envs.optimal import riccati
from sb3_hjdqn import HJDQN
from sb3_hjdqn.experiments import CostRatioCallback, figures, report


def main(steps=20_000, folder=Path("demo")):
    env = gym.make("PDE-Lin1D-v0")
    progress = CostRatioCallback(gym.make("PDE-Lin1D-v0"))
    model = HJDQN("PDECnnPolicy", env, seed=0).learn(steps, progress, progress_bar=True)

    runs = {"Uncontrolled": rollout(None, env), "Learned": rollout(model, env), "Riccati": rollout(riccati(env), env)}
    for name, run in runs.items():
        print(f"{name:<13} J = {run.cost:8.2f}   J/J* = {run.cost / runs['Riccati'].cost:.3f}")
    folder.mkdir(exist_ok=True)
    figures.states(runs).savefig(folder / "states.png")
    report(model, env, folder / "report", curve=progress.curve)
    print(f"Picture: {folder / 'states.png'}\nReport:  {folder / 'report' / 'index.html'}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
