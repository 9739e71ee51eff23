"""Small problems and environments that several test files use."""

import gymnasium as gym
import numpy as np
from scipy.linalg import solve_discrete_are

from pde_envs import Field, Grid, Point, Problem, Source

MODEL_FREE = {"policy_kwargs": {"initialisation": "pca"}}
QUICK = {"learning_starts": 100, "batch_size": 32, "seed": 0}


def diffusion(y, v, w):
    import ufl

    return w.nu * ufl.dot(ufl.grad(y), ufl.grad(v)) * ufl.dx


def heat(**changes):
    """Heat on the unit interval, with whatever `changes` say."""
    fields = {"mesh": Grid((0, 1), 20), "form": diffusion, "nu": 0.1, "actuators": [(0.2, 0.4), (0.6, 0.8)]}
    return Problem(**fields | {"bounds": 10, "horizon": 0.5, "initial_state": lambda x: np.sin(3 * x[0]) + 1} | changes)


class Scalar(gym.Env):
    """The lecture's LQ problem: x⁺ = a x + b u, at the cost x² + k u²."""

    a, b, k = 1.05, 0.5, 0.5
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Box(-3, 3, (1,))

    @classmethod
    def gain(cls, gamma=1.0):
        p = solve_discrete_are(gamma**0.5 * cls.a, gamma**0.5 * cls.b, 1, cls.k).item()
        return gamma * cls.a * cls.b * p / (cls.k + gamma * cls.b**2 * p)

    def __init__(self, length=10, terminates=False):
        self.length, self.terminates, self.actions = length, terminates, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.steps = self.np_random.uniform(-1, 1, 1), 0
        return self.x.astype(np.float32), {}

    def step(self, action):
        self.actions.append(float(action[0]))
        reward = -float(self.x[0] ** 2 + self.k * action[0] ** 2)
        self.x, self.steps = self.a * self.x + self.b * action, self.steps + 1
        ended = self.steps == self.length
        return self.x.astype(np.float32), reward, ended and self.terminates, ended and not self.terminates, {}


class Delayed(gym.Wrapper):
    """Each action takes effect `delay` steps late."""

    def __init__(self, env, delay=3):
        super().__init__(env)
        self.delay = delay

    def reset(self, **options):
        self.waiting = [np.zeros(self.action_space.shape)] * self.delay
        return self.env.reset(**options)

    def step(self, action):
        self.waiting.append(action)
        return self.env.step(self.waiting.pop(0))


def everything_in(buffer):
    return buffer.gather(np.arange(buffer.size()), None)


def waves(y, v, w):
    """y_t = s and s_t = y_xx."""
    from ufl import dot, dx, grad

    return (-y[1] * v[0] + dot(grad(y[0]), grad(v[1]))) * dx


def wave(**changes):
    """A string on the unit interval, with whatever `changes` say."""
    fields = {"mesh": Grid((0, 1), 40), "fields": {"y": Field(), "s": Field()}, "form": waves, "bounds": 50}
    fields |= {"dirichlet": {"y": 0.0, "s": 0.0}, "initial_state": {"y": lambda x: np.sin(np.pi * x[0])}}
    return Problem(**fields | {"actuators": [Point(0.3, field="s")], "horizon": 2} | changes)


def stokes(y, v, w):
    """Its steady flow is u = (x₂², x₁²), with the pressure x₁ − x₂."""
    from ufl import as_vector, div, dot, dx, grad, inner

    (u, p), (v, q) = y, v
    return (inner(grad(u), grad(v)) - p * div(v) + q * div(u) - dot(as_vector([-1, -3]), v)) * dx


def flow_mass(y, v, w):
    from ufl import dot, dx

    return dot(y[0], v[0]) * dx


def flow(**changes):
    """Taylor-Hood elements in a closed square, with whatever `changes` say."""
    fields = {"mesh": Grid([(0, 1), (0, 1)], 4), "fields": {"u": Field(degree=2, vector=True), "p": Field()}}
    fields |= {"form": stokes, "mass": flow_mass, "dirichlet": {"u": lambda x: (x[1] ** 2, x[0] ** 2)}}
    fields |= {"actuators": [Source([(0.2, 0.5), (0.2, 0.5)], shape=(1, 0))], "bounds": 99, "horizon": 0.1}
    return Problem(**fields | changes)
