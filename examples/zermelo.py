"""Zermelo's navigation problem for `MlpPolicy`: reach the harbour in the least time, in a constant wind."""

import gymnasium as gym
import numpy as np

from sb3_hjdqn import HJDQN

START, WIND = np.array([-2.0, 0.0]), np.array([0.1, 0.5])
SPEED, HARBOUR_RADIUS, LONGEST_VOYAGE = 1.0, 0.25, 5.0
STEPS = 10_000


class Zermelo(gym.Env):
    """The action is the heading. The observation is the position relative to the harbour."""

    dt = 0.02
    action_space = gym.spaces.Box(-np.pi, np.pi, (1,))
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        nearby = self.np_random.uniform(0.15, 1.1) * START + self.np_random.normal(0, 0.3, 2)
        self.position, self.time = (options or {}).get("position", nearby), 0.0
        return self.position.astype(np.float32), {}

    def step(self, action):
        before = np.linalg.norm(self.position)
        self.position = self.position + self.dt * (WIND + SPEED * np.array([np.cos(action[0]), np.sin(action[0])]))
        self.time, distance = self.time + self.dt, np.linalg.norm(self.position)
        # The progress sums to the same over every voyage that arrives, so the best one is still the quickest.
        reward = -self.dt + (before - distance) / (SPEED + np.linalg.norm(WIND))
        arrived, lost = bool(distance <= HARBOUR_RADIUS), bool(self.time >= LONGEST_VOYAGE or distance > 3)
        return self.position.astype(np.float32), float(reward), arrived, lost, {}


def least_time():
    """The first t at which the disc that the boat can reach, centred on START + WIND·t, touches the harbour."""
    a, b, c = WIND @ WIND - SPEED**2, 2 * (START @ WIND - SPEED * HARBOUR_RADIUS), START @ START - HARBOUR_RADIUS**2
    return np.roots([a, b, c]).max()


def voyage_time(model):
    env, state, arrived, lost = Zermelo(), None, False, False
    observation, _ = env.reset(options={"position": START})
    while not (arrived or lost):
        action, state = model.predict(observation, state)
        observation, _, arrived, lost, _ = env.step(action)
    return env.time if arrived else np.inf


if __name__ == "__main__":
    model = HJDQN("MlpPolicy", Zermelo(), seed=0).learn(STEPS, progress_bar=True)
    print(f"learned {voyage_time(model):.3f}, exact {least_time():.3f}")
