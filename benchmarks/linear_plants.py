"""Linear plants in plain NumPy, each with its own LQG controller as the yardstick. They share no code with pde_envs."""

from functools import cached_property

import gymnasium as gym
import numpy as np
from scipy.linalg import block_diag, expm, solve_discrete_are

DISCOUNT = 0.99999


class LinearPlant(gym.Env):
    """`x⁺ = A x + B u + shake·ξ`, seen as `C x + noise·η`, at the cost `dt·(xᵀQx + r‖u‖²)`.

    An episode starts at `start + spread·ζ`, with each ζ uniform in ±1.
    """

    def __init__(self, a, b, q, r, *, dt, steps, bound, start, spread=None, c=None, noise=0.0, shake=None):
        nothing = np.zeros((len(a), 1))
        self.a, self.b, self.q, self.r, self.dt, self.steps = a, b, q, r, dt, steps
        self.start, self.spread = start, nothing if spread is None else spread
        self.c, self.noise = np.eye(len(a)) if c is None else c, noise
        self.shake = nothing if shake is None else shake
        self.action_space = gym.spaces.Box(-bound, bound, (b.shape[1],))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(self.c),))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.taken = self.start + self.spread @ self.np_random.uniform(-1, 1, self.spread.shape[1]), 0
        return self._observe(), {}

    def step(self, action):
        u = np.clip(action, self.action_space.low, self.action_space.high).astype(float)
        cost = self.dt * (self.x @ self.q @ self.x + self.r * u @ u)
        self.x = self.a @ self.x + self.b @ u + self.shake @ self.np_random.standard_normal(self.shake.shape[1])
        self.taken += 1
        return self._observe(), -cost, False, self.taken == self.steps, {}

    def _observe(self):
        return self.np_random.normal(self.c @ self.x, self.noise).astype(np.float32)

    def cost_ratio(self, controller, seeds=range(1000, 1010)):
        """Over the same starts and noise as LQG."""
        ours, best = ([self.cost(each, seed) for seed in seeds] for each in (controller, self.lqg))
        return sum(ours) / sum(best)

    def cost(self, controller, seed):
        observation, memory, total = self.reset(seed=seed)[0], None, 0.0
        for _ in range(self.steps):
            action, memory = controller.predict(observation, memory)
            observation, reward, *_ = self.step(action)
            total -= reward
        return total

    @cached_property
    def lqg(self):
        return Lqg(self)


class Lqg:
    def __init__(self, plant):
        self.plant, a, b, c = plant, plant.a, plant.b, plant.c
        r = plant.r * np.eye(b.shape[1]) / DISCOUNT
        p = solve_discrete_are(DISCOUNT**0.5 * a, b, plant.q, r, balanced=False)  # balancing fails for a pure delay
        self.gain = np.linalg.solve(r + b.T @ p @ b, b.T @ p @ a)
        covariance, self.corrections = plant.spread @ plant.spread.T / 3, []
        for _ in range(plant.steps):
            surprise = c @ covariance @ c.T + (plant.noise**2 + 1e-12) * np.eye(len(c))
            self.corrections.append(np.linalg.solve(surprise, c @ covariance).T)
            covariance = covariance - self.corrections[-1] @ surprise @ self.corrections[-1].T
            covariance = a @ (covariance + covariance.T) @ a.T / 2 + plant.shake @ plant.shake.T

    def predict(self, observation, memory):
        plant, (x, step) = self.plant, memory or (self.plant.start, 0)
        x = x + self.corrections[step] @ (observation - plant.c @ x)
        u = np.clip(-self.gain @ x, plant.action_space.low, plant.action_space.high)
        return u, (plant.a @ x + plant.b @ u, step + 1)


def sampled(a, b, dt):
    """The exact step of `x' = a x + b u` under a held control."""
    both = expm(dt * np.block([[a, b], [np.zeros((b.shape[1], sum(b.shape)))]]))
    return both[: len(a), : len(a)], both[: len(a), len(a) :]


def random_lq(size):
    """As in Kim, Shin and Yang (2021)."""
    rng, identity = np.random.default_rng(size), np.eye(size)
    a, b = sampled(rng.uniform(0, 0.1, (size, size)), rng.uniform(0, 0.5, (size, size)), 0.05)
    return LinearPlant(a, b, 5 * identity, 1, dt=0.05, steps=200, bound=10, start=np.zeros(size), spread=identity)


def vibrating(power, places, sensors=None, noise=0.0, modes=12):
    """A string (power 1) or a hinged beam (power 2) in sine modes, pushed at `places`. The cost is its energy."""
    numbers = np.arange(1, modes + 1)
    frequencies, zero = np.diag(np.pi * numbers**power), np.zeros((modes, modes))

    def shapes(points):
        return np.sin(np.pi * np.outer(points, numbers))

    pushes = shapes(places).T * np.exp(-((numbers[:, None] / 8) ** 2))
    a = np.block([[zero, frequencies], [-frequencies, -0.02 * frequencies]])
    a, b = sampled(a, np.vstack([0 * pushes, pushes]), 0.02)
    if sensors is None:
        nodes = shapes(np.linspace(0, 1, 42)[1:-1])
        c = block_diag(nodes @ np.linalg.inv(frequencies), nodes)
    else:
        c = np.hstack([shapes(sensors) @ np.linalg.inv(frequencies), 0 * shapes(sensors)])
    spread = np.eye(2 * modes)[:, :4] / numbers[:4]
    rest = {"start": np.zeros(2 * modes), "spread": spread, "c": c, "noise": noise}
    return LinearPlant(a, b, np.eye(2 * modes), 0.1, dt=0.02, steps=300, bound=10, **rest)


def heated(growth, delay=0, sensors=None, noise=0.0, shake=0.0, nodes=30):
    """`y_t = 0.1 y_xx + growth·y` with one heater, whose control arrives `delay` steps late."""
    x = np.linspace(0, 1, nodes + 2)[1:-1]
    laplacian = (np.eye(nodes, k=1) + np.eye(nodes, k=-1) - 2 * np.eye(nodes)) * (nodes + 1) ** 2
    a, b = sampled(0.1 * laplacian + growth * np.eye(nodes), 1.0 * (abs(x[:, None] - 0.3) < 0.1), 0.01)
    if delay:
        a = block_diag(a, np.eye(delay, k=1))
        a[:nodes, nodes], b = b[:, 0], np.eye(nodes + delay)[:, -1:]
    field = np.eye(nodes + delay)[:nodes]
    waves = field.T @ np.sin(np.pi * np.outer(x, [1, 2, 3])) / [1, 2, 3]
    c = field if sensors is None else field[[abs(x - point).argmin() for point in sensors]]
    rest = {"start": waves[:, 0], "spread": 0.5 * waves, "c": c, "noise": noise, "shake": shake * 0.1 * waves}
    return LinearPlant(a, b, field.T @ field / nodes, 0.01, dt=0.01, steps=300, bound=40, **rest)


def carried(sensors, nodes=50):
    """Gusts enter a channel and drift past a control to where they cost, one node a step."""
    a = 0.9 * np.eye(nodes, k=-1) + 0.1 * np.eye(nodes)
    x = np.linspace(0, 1, nodes)
    bumps = [np.exp(-(((x[:, None] - centre) / 0.06) ** 2)) for centre in (0.4, 0.05)]
    rest = {"start": 0 * x, "c": np.eye(nodes)[[abs(x - point).argmin() for point in sensors]], "noise": 0.01}
    q = np.diag(x > 0.75) / nodes
    return LinearPlant(a, 0.1 * bumps[0], q, 1e-3, dt=0.02, steps=300, bound=10, shake=0.1 * bumps[1], **rest)


LINEAR_PLANTS = {
    "random LQ, 20 states": lambda: random_lq(20),
    "random LQ, 50 states": lambda: random_lq(50),
    "string": lambda: vibrating(1, [0.23, 0.61]),
    "string, 1 sensor": lambda: vibrating(1, [0.23, 0.61], [0.85], 0.002),
    "beam, 2 sensors": lambda: vibrating(2, [0.23, 0.61], [0.15, 0.57], 0.001, modes=6),
    "unstable rod, delay": lambda: heated(3, delay=15),
    "unstable rod, 1 sensor": lambda: heated(3, sensors=[0.6], noise=0.01, shake=0.1),
    "channel, 1 sensor upstream": lambda: carried([0.2]),
    "channel, 2 sensors": lambda: carried([0.25, 0.65]),
}
# No default was chosen on these.
UNSEEN_PLANTS = {
    "beam": lambda: vibrating(2, [0.37], modes=5),
    "string, 3 exact sensors": lambda: vibrating(1, [0.13], [0.3, 0.55, 0.9]),
    "rod, delay and 2 sensors": lambda: heated(2, delay=8, sensors=[0.25, 0.75], noise=0.02),
    "unstable rod, noise at every node": lambda: heated(3.5, noise=0.1, shake=0.2),
}
