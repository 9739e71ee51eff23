"""Two PDEs of controlgym (Zhang et al., 2024), wrapped for Stable-Baselines3.

pip install --no-deps controlgym    # it pins old releases of Gymnasium and NumPy, but runs with today's
hjdqn train --env CG-Linear-v0 --gym-packages examples.controlgym_pdes
"""

import warnings

import gymnasium as gym
import numpy as np

with warnings.catch_warnings():  # its import turns every warning into an error
    import controlgym


class ControlGym(gym.Env):
    """Bounds the actions, shows the newest state, and reports the time limit as a truncation."""

    def __init__(self, name, bound, **options):
        self.pde = controlgym.make(name, **options)
        self.dt = self.pde.sample_time
        self.action_space = gym.spaces.Box(-bound, bound, (self.pde.n_action,))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (self.pde.n_state,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.pde.reset(seed=seed)[1]["state"].astype(np.float32), {}

    def step(self, action):
        # Its own observation is of the state before the step, and its LQR reads this one.
        _, reward, time_is_up, _, info = self.pde.step(np.asarray(action, float))
        return info["state"].astype(np.float32), reward, False, time_is_up, {}


class PackageLQR:
    """controlgym's own LQR, with the `predict` of Stable-Baselines3."""

    def __init__(self, env):
        self.lqr = controlgym.controllers.LQR(env.unwrapped.pde)

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        return np.array([self.lqr.select_action(each) for each in observation]), None


# It draws its noise through an SVD of n_state² numbers at each step, so the default 200 points are slow.
SHARED = {"n_state": 64, "n_observation": 8, "bound": 1.0}
gym.register("CG-Linear-v0", ControlGym, kwargs={"name": "convection_diffusion_reaction", **SHARED})
BURGERS = {"name": "burgers", "diffusivity_constant": 0.01, "integration_time": 0.0125}
gym.register("CG-Burgers-v0", ControlGym, kwargs=BURGERS | SHARED)
