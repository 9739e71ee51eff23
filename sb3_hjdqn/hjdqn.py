"""Hamilton-Jacobi deep Q-learning (Kim, Shin and Yang, 2021): it collects and trains."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.utils import ConstantSchedule, configure_logger, update_learning_rate
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hjdqn import defaults, formats, logs, storage
from sb3_hjdqn.base_policy import HJDQNPolicy
from sb3_hjdqn.buffers import Batch, HeldReplayBuffer
from sb3_hjdqn.calibration import Calibration
from sb3_hjdqn.collecting import Stopped
from sb3_hjdqn.explorer import Explorer
from sb3_hjdqn.export import export_controller
from sb3_hjdqn.geometry import read_dt, read_geometry
from sb3_hjdqn.offline import learn_from_logs
from sb3_hjdqn.policies import CalibratedPolicy, MlpPolicy, PDECnnPolicy, QuadraticPolicy
from sb3_hjdqn.rehearsal import Rehearsal, Steps, joined
from sb3_hjdqn.settings import ControlStep, Exploration, Update, check_number
from sb3_hjdqn.stored import StoredAlgorithm
from sb3_hjdqn.update import DivergenceError, Fit, Task, bellman_fit, q
from sb3_hjdqn.validation import check_arguments, check_sb3_options, check_spaces


class HJDQN(StoredAlgorithm):
    """Q-learning for continuous control without an actor: the control moves by `u + hL ∇uQ/‖∇uQ‖`.

    Q starts as the exact Q of a linear model fitted to the first data, and Q-learning goes on from there if that
    model leaves something to learn. Arguments left at None come from the data; `docs/algorithm.md` has the rules.

    :param policy: "PDECnnPolicy", "MlpPolicy" or "QuadraticPolicy".
    :param learning_rate: By default 0.005, or 0.015 for a local Q.
    :param buffer_size: In held transitions. By default a million, or as many as take 2 GiB.
    :param learning_starts: The steps after which the calibration is final and Q-learning begins.
    :param batch_size: By default 256, or 32 for a local Q.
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
    control_step: ControlStep
    update: Update
    _rehearsal: Rehearsal | None = None
    learned_normalised = False  # whether a `VecNormalize` changed its observations; an export then needs that one

    def __init__(
        self,
        policy: str | type[HJDQNPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule | None = None,
        buffer_size: int | None = None,
        learning_starts: int | None = None,
        batch_size: int | None = None,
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
        given = {
            "hold": hold,
            "gamma": gamma,
            "learning_starts": learning_starts,
            "lipschitz_constant": lipschitz_constant,
            "batch_size": batch_size,
            "learning_rate": learning_rate,
        }
        self.from_data = [name for name, value in given.items() if value is None]
        super().__init__(
            policy,
            env,  # type: ignore[arg-type]
            defaults.LEARNING_RATE if learning_rate is None else learning_rate,
            buffer_size=buffer_size,  # type: ignore[arg-type]
            learning_starts=learning_starts or 0,
            batch_size=defaults.BATCH_SIZE if batch_size is None else batch_size,
            tau=tau,
            gamma=1.0 if gamma is None else gamma,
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
        self.format_version = formats.MODEL_VERSION
        self.lipschitz_constant, self.dt = lipschitz_constant, dt
        self.hold = 1 if hold is None else hold
        self.learning_rate_decay = learning_rate_decay
        # As given, or as `load` restores them. `_setup_model` turns them into their classes.
        vars(self).update(control_step=control_step, update=update, exploration=exploration)
        self.env_dt = None if self.env is None else read_dt(self.env)
        self.geometry = {} if self.env is None else read_geometry(self.env)
        self._episodic = False  # whether any episode has terminated
        self.calibration = Calibration()
        self.uses_start = False
        self._trial_share = 0.0  # of the present run's steps
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        """Runs after `load` too, whose keyword arguments may have replaced any setting."""
        formats.upgrade_model(vars(self))
        if self.buffer_size is None:
            self.buffer_size = defaults.buffer_size(spaces.flatdim(self.observation_space))
        check_arguments(self)
        self.control_step, self.update = ControlStep.of(self.control_step), Update.of(self.update)
        self.exploration, self.calibration = Exploration.of(self.exploration), Calibration.of(self.calibration)
        self.dt = float(self.dt or self.env_dt or 1)
        self.policy_kwargs = self.policy_class.resolve(self.policy_kwargs)  # type: ignore[attr-defined]

        # As in SB3, whose own method cannot pass the policy anything but `policy_kwargs`.
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        self._convert_train_freq()
        both_spaces = self.observation_space, self.action_space
        self.replay_buffer = self.replay_buffer or self._new_buffer()
        acting: dict[str, Any] = {"reach": self.dt * (self.lipschitz_constant or 0), "control_step": self.control_step}
        policy = self.policy_class(
            *both_spaces, self.lr_schedule, **acting, geometry=self.geometry, **self.policy_kwargs
        )
        self.policy = policy.to(self.device)  # type: ignore[assignment]
        if self.lipschitz_constant is None or not self._experience:
            self._take_settings()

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
        if self.uses_start and self.calibration.is_final:
            self._use_start(False)
        # Without the open holds, a half-finished episode cannot go on.
        if self._actor is None or self._last_obs is None or reset_num_timesteps:
            self._actor, self._last_obs = None, None
        self.learned_normalised = self._vec_normalize_env is not None and self._vec_normalize_env.norm_obs
        self.policy.confine(-np.inf, np.inf)  # after learning from logs, the plant itself can now be asked
        budget, self._predecessor = total_timesteps, None
        total_timesteps, callback = self._setup_learn(budget, callback, reset_num_timesteps, tb_log_name, progress_bar)
        if self._actor is None:
            self._explore()
        finished = False
        try:
            callback.on_training_start(locals(), globals())
            with suppress(Stopped), self._threads():
                self._collect_and_train(budget, callback, log_interval)
                finished = True
            callback.on_training_end()
        finally:
            if not finished:  # the environment has taken a step that was never recorded
                self._actor = None
        return self

    @classmethod
    def from_episodes(
        cls,
        policy: str | type[HJDQNPolicy],
        episodes: Iterable[Any],
        action_space: spaces.Box,
        *,
        dt: float | None = None,
        updates: int = defaults.UPDATES_FROM_LOGS,
        observation_space: spaces.Box | None = None,
        **arguments: Any,
    ) -> Self:
        """A model trained on logs alone. After `set_env` it can go on learning.

        :param episodes: Each has `observations` (one more than the rest), `actions` and `rewards`, as keys or
            attributes. The actions are in their own units.
        :param dt: The time between two rows.
        :param updates: Of Q-learning, if a linear model leaves something to learn.
        :param observation_space: By default unbounded.
        :param arguments: Those of `HJDQN`.
        """
        check_number("updates", updates, whole=True)
        check_spaces(observation_space or spaces.Box(0, 1), action_space)
        log = logs.read_log(episodes, action_space)
        shape, steps = log.observation_shape, sum(len(episode.rewards) for episode in log.episodes)
        if observation_space is not None and observation_space.shape != shape:
            raise ValueError(f"the logged observations have shape {shape}, not {observation_space.shape}")
        model = cls(policy, None, dt=dt, _init_setup_model=False, **arguments)
        model.observation_space = observation_space or spaces.Box(-np.inf, np.inf, shape)
        model.action_space, model.n_envs, model.env_dt, model.from_logs = action_space, 1, dt, True
        model.geometry = {"grid_shape": shape} if issubclass(model.policy_class, PDECnnPolicy) else {}
        model._setup_model()
        if not isinstance(model.policy, CalibratedPolicy) or not model._identifies:
            raise ValueError("from_episodes needs the identified start, which this policy or initialisation lacks")
        logs.check_controls_vary(log, model.policy.layout, action_space)
        logs.fill(model.replay_buffer, log)
        model._logger, model._experience = configure_logger(), steps
        with model._threads():
            learn_from_logs(model, log.episodes, updates)
        return model

    @contextmanager
    def _threads(self) -> Iterator[None]:
        """One for a small network: waking the others costs more than its products."""
        threads = th.get_num_threads()
        th.set_num_threads(1 if self.policy.is_small else threads)
        try:
            yield
        finally:
            th.set_num_threads(threads)

    def _collect_and_train(self, budget: int, callback: BaseCallback, log_interval: int | None) -> None:
        while (remaining := self._total_timesteps - self.num_timesteps) > 2 * self._trial_steps(budget) * self.n_envs:
            self._trial_share = 2 * self._trial_steps(budget) * self.n_envs / self._total_timesteps
            collected = self._collect(self.train_freq, callback, log_interval)  # type: ignore[arg-type]
            if isinstance(self._actor, Explorer) and self._actor.restarts.are_due:
                self._actor.abandon(None)
                self._reset()
            self._end_probation()
            if self._calibration_is_due(remaining - collected - self._steps_for_probation()):
                self._calibrate(remaining - collected)
            if self.calibration.is_final and self._experience > self.learning_starts and self.replay_buffer.fitted:
                self.train(defaults.updates(self.gradient_steps, collected), self.batch_size)
        if self.calibration.is_final and self.calibration.model is not None:
            steps = min(math.ceil(remaining / (2 * self.n_envs)), self._trial_steps(budget))
            if steps > 0:
                self._keep_the_better(steps, callback, log_interval)
            elif self._experience <= self.learning_starts and not self._n_updates:  # Q-learning has yet to begin
                self._use_start(True)

    def train(self, gradient_steps: int, batch_size: int = 256) -> None:
        buffer, update = self.replay_buffer, self.update
        if not (self.calibration.steps or self.calibration.is_final) and buffer.size():  # filled through `add`
            self._calibrate(0)
        if self.uses_start and self.calibration.is_final:
            self._use_start(False)
        if not buffer.fitted or buffer.filter_mark != self.policy.observer.mark():
            raise ValueError("the replay buffer holds no transitions that Q can be fitted on: call `learn`")
        policy = self.policy
        self._update_learning_rate(policy.optimizer)
        self._episodic |= buffer.episodic
        task = Task(self.gamma, min(self.hold, buffer.longest_hold), self._episodic, buffer.has_gains)
        rehearsal = self._trusted_rehearsal()
        rehearsed = 0 if rehearsal is None else int(defaults.REHEARSED_SHARE * batch_size)
        for _ in range(gradient_steps):
            batch = buffer.draw(batch_size - rehearsed, policy.observer, self._vec_normalize_env, update.trace_length)
            if rehearsal is not None:
                batch = joined(batch, rehearsal.draw(rehearsed, self.hold, self.gamma, policy.reach))
            fit = self._fit(batch, task)
            buffer.record_errors(batch.indices, fit.errors)
            buffer.record_next_controls(batch.indices, fit.next_controls)
        if gradient_steps:
            self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
            self.logger.record("train/loss", fit.loss.item())
            self.logger.record("train/q_value", self._in_reward_units(fit.values.mean()).item())
            self.logger.record("train/q_gradient_norm", (policy.q_net.reward_scale * fit.gradient_norms.mean()).item())

    def _fit(self, batch: Batch, task: Task) -> Fit:
        """One gradient step, and the target network's."""
        policy, update = self.policy, self.update
        fit = bellman_fit(policy, batch, update, task)
        if not math.isfinite(loss := fit.loss.item()):
            raise DivergenceError(
                f"training diverged at step {self.num_timesteps}: the loss is {loss}. Lower learning_rate or tau"
            )
        policy.optimizer.zero_grad()
        fit.loss.backward()
        policy.optimizer.step()
        self._n_updates += 1
        if update.method == "td":
            policy.update_target(self.tau)
        elif self._n_updates % update.sweep == 0:
            policy.update_target(1.0)
        return fit

    def _trusted_rehearsal(self) -> Rehearsal | None:
        """Where the linear model has failed or the data were logs, a polynomial one stretches the real steps."""
        buffer, observer, known = self.replay_buffer, self.policy.observer, self._rehearsal
        if known is not None and known.q_net is not self.policy.q_net:
            known = self._rehearsal = None
        is_wanted = self.update.rehearse and (known or defaults.rehearses(self.calibration, observer.features))
        is_plain = self.update.trace_length == 1 and type(buffer) is HeldReplayBuffer and not self._vec_normalize_env
        if not (is_wanted and is_plain) or observer.details or self._episodic:
            return None
        if defaults.surrogate_is_due(len(buffer.fitted), len(known.real.states) if known else 0):
            real = buffer.gather(np.array(buffer.fitted) % buffer.buffer_size, observer)
            if (whole := real.steps[:, 0] == self.hold).float().mean() > 0.5:
                columns = real.states, real.controls, real.rewards, real.next_states
                steps = Steps._make([*(column[whole] for column in columns), self.hold])
                known = self._rehearsal = Rehearsal(self.policy.q_net, steps)  # type: ignore[arg-type]
                self.logger.record("train/surrogate_error", known.surrogate.error)
        return known if known and known.surrogate.error < defaults.LARGEST_SURROGATE_ERROR else None

    def q_values(self, observation: NDArray[Any], actions: NDArray[Any]) -> NDArray[np.float64]:
        """The learned Q of one observation and several actions, in the units of the rewards it was trained on."""
        q_net = self.policy.q_net
        controls = th.tensor(np.array(actions), dtype=th.float32, device=self.device).view(-1, len(q_net.low))
        observations = th.tensor(np.array(observation), dtype=th.float32, device=self.device).view(1, -1)
        with th.no_grad():
            values = q(q_net, self.policy.lone_states(observations).repeat(len(controls), 1), controls)
        return self._in_reward_units(values).cpu().numpy().ravel()

    @th.no_grad()
    def _in_reward_units(self, values: th.Tensor) -> th.Tensor:
        q_net = self.policy.q_net
        endless = q_net.steady_rate() / (1 - self.gamma) if self.gamma < 1 else 0.0
        return q_net.reward_scale * (values.double() + (q_net.episodic_level() if self._episodic else endless))

    def _update_learning_rate(self, optimizers: Any) -> None:
        progress = max(self._current_progress_remaining, 0)
        rate, decay = self.lr_schedule(progress), self.learning_rate_decay
        if decay is None:
            decay = not callable(self.learning_rate) or isinstance(self.learning_rate, ConstantSchedule)
        if decay:
            rate *= defaults.cosine_decay((progress - self._trial_share) / (1 - self._trial_share))
            # A model loaded without its replay buffer would unlearn all else while fitting the first few transitions.
            rate *= min(1, self.replay_buffer.steps_added / min(max(self._experience, 1), defaults.TOTAL_TIMESTEPS))
        self.logger.record("train/learning_rate", rate)
        update_learning_rate(optimizers, rate)

    def export(self, path: storage.File, vec_normalize: VecNormalize | str | Path | None = None) -> None:
        """Write the whole controller as one ONNX file, with the model's own `VecNormalize` unless one is given."""
        export_controller(self, path, vec_normalize)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_trial_share", "_rehearsal", "_predecessor"]
