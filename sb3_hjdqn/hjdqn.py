"""Hamilton-Jacobi deep Q-learning (Kim, Shin and Yang, 2021): it collects and trains."""

import copy
import math
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import save_to_pkl
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.utils import ConstantSchedule, update_learning_rate
from stable_baselines3.common.vec_env import VecEnv

from sb3_hjdqn import defaults, storage
from sb3_hjdqn.bellman import Task, bellman_fit
from sb3_hjdqn.buffers import HeldReplayBuffer
from sb3_hjdqn.explorer import Explorer
from sb3_hjdqn.geometry import check_same_geometry, read_dt, read_geometry
from sb3_hjdqn.policies import HJDQNPolicy, MlpPolicy, PDECnnPolicy, QuadraticPolicy
from sb3_hjdqn.settings import ControlStep, Exploration, Update
from sb3_hjdqn.validation import check_arguments, check_sb3_options, check_spaces


class DivergenceError(ValueError):
    """The loss is no longer finite. A ValueError, so that rl-zoo3's tuner prunes the trial and goes on."""


class HJDQN(OffPolicyAlgorithm):
    """Q-learning for continuous control without an actor: the control moves by `u + hL ∇uQ/‖∇uQ‖`.

    Arguments left at None come from the spaces, `dt` and the first data; `docs/algorithm.md` has the rules.

    :param policy: "PDECnnPolicy", "MlpPolicy" or "QuadraticPolicy".
    :param buffer_size: In held transitions. Memory follows those stored.
    :param learning_starts: The steps of the warm-up, whose data fix the scales.
    :param gamma: The discount factor per environment step.
    :param gradient_steps: Updates after each `train_freq`. By default, one for every two environment steps.
    :param action_noise: Replaces the default exploration noise. As in SB3, 1 is half the action range.
    :param lipschitz_constant: L, the control's highest speed, in the action's units per unit of time.
    :param dt: h, the time step. By default the environment's `dt`, or 1 if it has none.
    :param hold: The steps for which each control is held while training.
    :param learning_rate_decay: Whether the rate falls along a cosine. By default, unless it is a schedule itself.
    :param sb3_options: `tensorboard_log`, `verbose`, `seed`, `stats_window_size` and `monitor_wrapper`.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "PDECnnPolicy": PDECnnPolicy,
        "MlpPolicy": MlpPolicy,
        "QuadraticPolicy": QuadraticPolicy,
    }
    policy: HJDQNPolicy
    replay_buffer: HeldReplayBuffer
    action_space: spaces.Box
    control_step: ControlStep
    update: Update
    exploration: Exploration

    def __init__(
        self,
        policy: str | type[HJDQNPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 5e-3,
        buffer_size: int = 1_000_000,
        learning_starts: int | None = None,
        batch_size: int = 256,
        tau: float = 0.12,
        gamma: float | None = None,
        train_freq: int | tuple[int, str] = 4,
        gradient_steps: int | None = None,
        action_noise: ActionNoise | None = None,
        replay_buffer_class: type[HeldReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        *,
        lipschitz_constant: float | None = None,
        dt: float | None = None,
        hold: int | None = None,
        learning_rate_decay: bool | None = None,
        control_step: ControlStep | dict[str, Any] | None = None,
        update: Update | dict[str, Any] | None = None,
        exploration: Exploration | dict[str, Any] | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        **sb3_options: Any,
    ) -> None:
        check_sb3_options(sb3_options)
        if env is not None:
            env = maybe_make_env(env, sb3_options.get("verbose", 0))
            check_spaces(env.observation_space, env.action_space)
        elif _init_setup_model:
            raise ValueError("HJDQN needs an environment; only `load` works without one")
        from_data = {"hold": hold, "gamma": gamma, "learning_starts": learning_starts}
        self._unsettled = [name for name, value in from_data.items() if value is None]
        super().__init__(
            policy,
            env,  # type: ignore[arg-type]
            learning_rate,
            buffer_size=buffer_size,
            learning_starts=learning_starts or 0,
            batch_size=batch_size,
            tau=tau,
            gamma=defaults.gamma(defaults.PROBE_HOLD) if gamma is None else gamma,
            train_freq=train_freq,
            gradient_steps=gradient_steps,  # type: ignore[arg-type]
            action_noise=action_noise,
            replay_buffer_class=replay_buffer_class or HeldReplayBuffer,
            replay_buffer_kwargs=dict(replay_buffer_kwargs or {}),
            policy_kwargs=dict(policy_kwargs or {}),
            device=device,
            support_multi_env=True,
            sde_support=False,
            **sb3_options,
        )
        if not issubclass(self.policy_class, HJDQNPolicy):
            raise ValueError(f"policy must be one of {list(self.policy_aliases)} or an HJDQNPolicy, not {policy!r}")
        if device == "auto" and self.policy_class.is_small:
            self.device = th.device("cpu")
        self.format_version = storage.FORMAT_VERSION
        self.lipschitz_constant, self.dt = lipschitz_constant, dt
        self.hold = defaults.PROBE_HOLD if hold is None else hold
        self.learning_rate_decay = learning_rate_decay
        # As given, or as `load` restores them. `_setup_model` turns them into their classes.
        vars(self).update(control_step=control_step, update=update, exploration=exploration)
        self.env_dt = None if self.env is None else read_dt(self.env)
        self.geometry = {} if self.env is None else read_geometry(self.env)
        self._experience = 0  # environment steps over all calls of `learn`
        self._calibrated_at = 0.0  # the experience at which the modes were last looked at
        self._episodic = False  # whether any episode has terminated
        self._explorer: Explorer | None = None
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        """Runs after `load` too, whose keyword arguments may have replaced any setting."""
        check_arguments(self)
        if self.format_version == 1 and isinstance(self.update, dict):
            self.update = Update.of({"resume_search": False} | self.update)
        self.format_version = storage.FORMAT_VERSION
        if self.env is not None:
            self.check_env(self.env)
        self.control_step, self.update = ControlStep.of(self.control_step), Update.of(self.update)
        self.exploration = Exploration.of(self.exploration)
        self.dt = float(self.dt or self.env_dt or 1)
        self.lipschitz_constant = float(self.lipschitz_constant or defaults.reach(self.action_space) / self.dt)
        if "hold" not in self._unsettled:
            self._settle(self.hold)

        options = self.policy_class.resolve(self.policy_kwargs)  # type: ignore[attr-defined]
        reach = self.dt * self.lipschitz_constant
        self.policy_kwargs = options | {"reach": reach, "control_step": self.control_step, "geometry": self.geometry}
        super()._setup_model()
        self.policy_kwargs = options

    def learn(
        self,
        total_timesteps: int = defaults.TOTAL_TIMESTEPS,
        callback: MaybeCallback = None,
        log_interval: int | None = 4,
        tb_log_name: str = "HJDQN",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        if self.env is None:
            raise ValueError("learn needs an environment: use `HJDQN.load(path, env)` or `set_env`")
        # Without the open holds, a half-finished episode cannot go on.
        if self._explorer is None or self._last_obs is None or reset_num_timesteps:
            self._explorer, self._last_obs = Explorer(self.policy, self.exploration, self.n_envs), None
        total_timesteps, callback = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        threads, finished = th.get_num_threads(), False
        try:
            if self.policy.is_small:  # waking other threads costs more than these products
                th.set_num_threads(1)
            callback.on_training_start(locals(), globals())
            while self.num_timesteps < total_timesteps:
                rollout = self.collect_rollouts(
                    self.env,
                    callback,
                    self.train_freq,  # type: ignore[arg-type]
                    self.replay_buffer,
                    self.action_noise,
                    0,
                    log_interval,
                )
                if not rollout.continue_training:
                    break
                if self._ready_to_train():
                    self.train(defaults.updates(self.gradient_steps, rollout.episode_timesteps), self.batch_size)
            else:
                finished = True
            callback.on_training_end()
        finally:
            th.set_num_threads(threads)
            if not finished:  # the environment has taken a step that was never recorded
                self._explorer = None
        return self

    def train(self, gradient_steps: int, batch_size: int = 256) -> None:
        policy, buffer, update = self.policy, self.replay_buffer, self.update
        self._update_learning_rate(policy.optimizer)
        self._episodic |= buffer.episodic
        task = Task(self.gamma, min(self.hold, buffer.longest_hold), self._episodic, buffer.has_gains)
        for _ in range(gradient_steps):
            batch = buffer.draw(batch_size, policy.q_net.reduce, self._vec_normalize_env, update.trace_length)
            with policy.q_net.fitting():
                fit = bellman_fit(policy, batch, update, task)
            if not math.isfinite(loss := fit.loss):
                raise DivergenceError(
                    f"training diverged at step {self.num_timesteps}: the loss is {loss}. Lower learning_rate or tau"
                )
            policy.optimizer.step()
            buffer.record_errors(batch.indices, fit.errors)
            buffer.record_next_controls(batch.indices, fit.next_controls)
            self._n_updates += 1
            if update.method == "td":
                policy.update_target(self.tau)
            elif self._n_updates % update.sweep == 0:
                policy.update_target(1.0)
        if gradient_steps:
            scale = policy.q_net.reward_scale.item()
            self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
            self.logger.record("train/loss", loss)
            self.logger.record("train/q_value", self._in_reward_units(fit.values).mean())
            self.logger.record("train/q_gradient_norm", scale * fit.gradient_norms.mean().item())

    def q_values(self, observation: NDArray[Any], actions: NDArray[Any]) -> NDArray[np.float64]:
        """The learned Q of one observation and several actions, in the units of the rewards it was trained on."""
        with th.no_grad():
            q_net = self.policy.q_net
            controls = th.tensor(np.array(actions), dtype=th.float32, device=self.device).view(-1, len(q_net.low))
            features = self.policy.features(np.asarray(observation, np.float32).reshape(1, -1))
            return self._in_reward_units(q_net(features.repeat(len(controls), 1), controls).cpu().numpy())

    def _in_reward_units(self, values: NDArray[Any]) -> NDArray[np.float64]:
        q_net = self.policy.q_net
        level = q_net.level(self.gamma, self._episodic)
        return q_net.reward_scale.item() * (values.ravel().astype(float) + level)

    def _update_learning_rate(self, optimizers: Any) -> None:
        progress = max(self._current_progress_remaining, 0)
        rate, decay = self.lr_schedule(progress), self.learning_rate_decay
        if decay is None:
            decay = not callable(self.learning_rate) or isinstance(self.learning_rate, ConstantSchedule)
        if decay:
            rate *= defaults.cosine_decay(progress)
            # A model loaded without its replay buffer would unlearn all else while fitting the first few transitions.
            rate *= min(1, self.replay_buffer.steps_added / min(max(self._experience, 1), defaults.TOTAL_TIMESTEPS))
        self.logger.record("train/learning_rate", rate)
        update_learning_rate(optimizers, rate)

    # Collecting

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        assert self._explorer is not None and isinstance(self._last_obs, np.ndarray)
        controls = self._explorer.act(self._last_obs, self.hold, self._warming_up(), action_noise)
        actions = controls.reshape(n_envs, *self.action_space.shape).astype(self.action_space.dtype)
        return actions, actions

    def _store_transition(
        self,
        replay_buffer: Any,
        buffer_action: Any,
        new_obs: Any,
        reward: NDArray[Any],
        dones: NDArray[Any],
        infos: list[dict[str, Any]],
    ) -> None:
        assert self._explorer is not None
        normaliser = self._vec_normalize_env
        before: Any = self._last_obs if normaliser is None else self._last_original_obs
        after: Any = new_obs if normaliser is None else normaliser.get_original_obs()
        reward = reward if normaliser is None else normaliser.get_original_reward()
        for env, (done, info) in enumerate(zip(dones.tolist(), infos, strict=True)):
            end = after[env]
            if done and (last := info.get("terminal_observation")) is not None:
                end = last if normaliser is None else normaliser.unnormalize_obs(last)
            terminated = done and not info.get("TimeLimit.truncated", False)
            step = before[env], float(reward[env]), end
            self._explorer.record(replay_buffer, env, step, done, terminated, self.hold, self.gamma)
        self._last_obs, self._last_original_obs = new_obs, after
        self._experience += len(dones)
        if self._unsettled:
            self._choose_hold()

    def _choose_hold(self) -> None:
        """Once a short probe shows how fast the state changes."""
        buffer = self.replay_buffer
        budget = None if "learning_starts" in self._unsettled else self.learning_starts
        if buffer.steps_added < defaults.probe_steps(self.n_envs, budget):
            return
        probe = buffer.gather(defaults.sample_of(buffer.size()), None)
        self._settle(defaults.hold(probe.reduced, probe.steps))

    def _settle(self, hold: int) -> None:
        self.hold = hold
        if "gamma" in self._unsettled:
            self.gamma = defaults.gamma(hold)
        if "learning_starts" in self._unsettled:
            self.learning_starts = defaults.warm_up_steps(hold, self.n_envs)
        self._unsettled = []

    def _warming_up(self) -> bool:
        if self.policy.is_calibrated:
            return False
        return bool(self._unsettled) or self.replay_buffer.steps_added < self.learning_starts

    def _ready_to_train(self) -> bool:
        buffer = self.replay_buffer
        if self._unsettled or self._warming_up() or not buffer.size():
            return False
        if not self.policy.is_calibrated or self._experience >= 2 * self._calibrated_at:
            self.policy.calibrate(buffer.gather(defaults.sample_of(buffer.size()), None, self._vec_normalize_env))
            self._calibrated_at = self._experience
            buffer.forget_reduced()
        return True

    # Environments and files

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        env = self._wrap_env(env, self.verbose)
        self.check_env(env)
        super().set_env(env, force_reset)

    def check_env(self, env: VecEnv) -> None:
        """Refuse an environment whose geometry or time step the model was not trained for."""
        check_same_geometry(self.geometry, read_geometry(env))
        dt = read_dt(env)
        if dt is not None and self.env_dt is not None and not np.isclose(dt, [self.env_dt, self.dt or 0], atol=0).any():
            raise ValueError(
                f"the model was trained with dt={self.env_dt:g}, but the environment has dt={dt:g}; "
                f"to keep its rate limit L at that step, use `HJDQN.load(path, env, dt={dt:g})`"
            )

    def set_parameters(self, *args: Any, **kwargs: Any) -> None:
        super().set_parameters(*args, **kwargs)
        self.replay_buffer.forget_reduced()

    def save(
        self, path: storage.File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        if not all(weights.isfinite().all() for weights in self.policy.parameters()):
            raise DivergenceError(f"not saving to {path}: the network's weights are no longer finite")
        stored = copy.copy(self)
        for name in ("control_step", "update", "exploration"):  # as plain values, which no later default can alter
            setattr(stored, name, vars(getattr(self, name)))
        with storage.writing(path, "zip") as stream:
            OffPolicyAlgorithm.save(stored, stream, exclude, include)

    @classmethod
    def load(cls, path: storage.File, *args: Any, **kwargs: Any) -> Self:
        model = super().load(storage.model_file(path), *args, **kwargs)
        model._unsettled = [name for name in model._unsettled if name not in kwargs]
        if "hold" not in model._unsettled:
            model._settle(model.hold)
        return model

    def save_replay_buffer(self, path: storage.File) -> None:
        with storage.writing(path, "pkl") as stream:
            save_to_pkl(stream, self.replay_buffer)

    def load_replay_buffer(self, path: storage.File, truncate_last_traj: bool = True) -> None:
        buffer = storage.read_replay_buffer(path)
        if (buffer.obs_shape, buffer.action_space) != (self.replay_buffer.obs_shape, self.action_space):
            raise ValueError(f"the replay buffer {path} was filled in an environment with other spaces")
        self.replay_buffer, buffer.device = buffer, self.device
        if self._explorer is not None:
            self._explorer.forget_predecessors()

    def _excluded_save_params(self) -> list[str]:
        # rl-zoo3 and SB3 reset the environment after loading, and a large observation would only bloat the file.
        return [*super()._excluded_save_params(), "_explorer", "_last_obs", "_last_original_obs"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []
