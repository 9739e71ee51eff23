from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium.wrappers import FrameStackObservation
from helpers import MODEL_FREE, QUICK, Scalar, diffusion, everything_in, heat
from stable_baselines3 import TD3
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pde_envs import PDEEnv
from sb3_hjdqn import HJDQN
from sb3_hjdqn.experiments import CostRatioCallback, score
from sb3_hjdqn.hjdqn import DivergenceError


def weights(model):
    return model.policy.parameters_to_vector()


def test_it_is_an_off_policy_algorithm_without_an_actor(trained, env):
    assert isinstance(trained, OffPolicyAlgorithm) and not hasattr(trained.policy, "actor")
    assert evaluate_policy(trained, Monitor(env), 2)[0] == pytest.approx(-score(trained, env).cost)


def test_the_same_seed_gives_the_same_model_whatever_is_evaluated_meanwhile(env):
    watch = CostRatioCallback(gym.make("PDE-Lin1D-v0"), eval_freq=100)
    first, again = (weights(HJDQN("PDECnnPolicy", env, **QUICK).learn(300, callback)) for callback in (None, watch))
    assert (first == again).all()
    assert (first != weights(HJDQN("PDECnnPolicy", env, **QUICK | {"seed": 1}).learn(300))).any()


def test_several_normalised_environments_learn():
    env = VecNormalize(make_vec_env("AllenCahn-v0", 4, seed=0))
    model = HJDQN("PDECnnPolicy", env, seed=0).learn(8000)
    count, batch = env.obs_rms.count, everything_in(model.replay_buffer)
    assert batch.states.max() == pytest.approx(5)  # stored as the environment gave them
    plain = score(model, gym.make("AllenCahn-v0"))
    assert plain.cost_ratio < 1.25
    assert score(model, env).cost == pytest.approx(plain.cost, rel=1e-4) and env.obs_rms.count == count


def test_the_grid_is_found_through_wrappers_frame_stacks_and_processes():
    env = make_vec_env("PDE-Lin2D-v0", 1, wrapper_class=gym.wrappers.RecordEpisodeStatistics, vec_env_cls=SubprocVecEnv)
    model = HJDQN("PDECnnPolicy", VecFrameStack(env, 2), **QUICK).learn(120)
    env.close()
    assert model.dt == 0.01 and model.geometry["grid_shape"] == (33, 33)
    assert [(field.entries[0], len(field.entries)) for field in model.policy.layout.fields] == [(0, 1089), (1089, 1089)]


@pytest.mark.dolfinx
@pytest.mark.parametrize(
    "stack", [lambda env: VecFrameStack(make_vec_env(lambda: env), 3), partial(FrameStackObservation, stack_size=3)]
)
def test_the_time_in_stacked_frames_is_no_part_of_the_field(stack):
    from ufl import dx

    env = stack(PDEEnv(heat(form=lambda y, v, w: diffusion(y, v, w) + w.t * y * v * dx)))
    model = HJDQN("PDECnnPolicy", env, policy_kwargs={"initialisation": "random"}, **QUICK).learn(104)
    frames = model.policy.observer.scale.view(3, 22)
    assert (frames[:, :21] == frames[:, :1]).all() and (frames[:, 21] != frames[:, 0]).all()
    assert set(model.policy.observer.sources.tolist()) == set(range(66)) - {21, 43, 65}


def test_mlp_policy_serves_spaces_of_any_shape():
    env = gym.wrappers.ReshapeObservation(gym.make("Pendulum-v1"), (3, 1))
    env = gym.wrappers.TransformAction(env, lambda u: u[0, :1], gym.spaces.Box(1, 2, (2, 2), np.float64))
    model = HJDQN("MlpPolicy", env, **QUICK).learn(200)
    assert model.dt == 0.05 and env.action_space.contains(model.predict(env.reset()[0])[0])


@pytest.mark.parametrize("settings", [QUICK, {"seed": 0}])
def test_tensorboard_gets_the_loss_q_its_gradient_and_the_cost_ratio(env, tmp_path, settings):
    watch = CostRatioCallback(gym.make("PDE-Lin1D-v0"), eval_freq=200)
    model = HJDQN("PDECnnPolicy", env, tensorboard_log=str(tmp_path), **settings)
    model.learn(400, watch, log_interval=1, progress_bar=True)
    events = EventAccumulator(str(tmp_path / "HJDQN_1")).Reload()
    last = {tag: events.Scalars(tag)[-1].value for tag in events.Tags()["scalars"]}
    assert last["train/loss"] > 0 and last["train/q_gradient_norm"] > 0 and last["train/q_value"] < 0
    assert last["eval/cost_ratio"] == pytest.approx(score(model, env).cost_ratio)
    assert [point["steps"] for point in watch.curve] == [200, 400]


def test_sb3s_callbacks_evaluate_and_checkpoint(env, tmp_path):
    evaluate = EvalCallback(make_vec_env("PDE-Lin1D-v0"), n_eval_episodes=1, eval_freq=200, verbose=0)
    HJDQN("PDECnnPolicy", env, **QUICK).learn(
        200, [evaluate, CheckpointCallback(200, tmp_path, save_replay_buffer=True)]
    )
    assert score(HJDQN.load(tmp_path / "rl_model_200_steps"), env).cost == pytest.approx(-evaluate.last_mean_reward)


def test_training_goes_on_cleanly_after_a_callback_has_stopped_it():
    model = HJDQN("MlpPolicy", Scalar(length=50), hold=1, **QUICK)
    model.learn(100, lambda local, _: local["self"].num_timesteps != 7).learn(20, reset_num_timesteps=False)
    batch = everything_in(model.replay_buffer)
    th.testing.assert_close(batch.next_states, Scalar.a * batch.states + Scalar.b * batch.controls)


def test_a_second_learn_neither_repeats_the_warm_up_nor_refits_the_scales(env):
    model = HJDQN("PDECnnPolicy", env, **QUICK).learn(200)
    scales, updates = {name: value.clone() for name, value in model.policy.named_buffers()}, model._n_updates
    model.learn(40)
    th.testing.assert_close(dict(model.policy.named_buffers()), scales, rtol=0, atol=0)
    assert model._n_updates == updates + 20


@pytest.mark.parametrize(
    ("settings", "halfway"),
    [
        ({"learning_rate": 0.01}, 0.005),
        ({"learning_rate": lambda p: p / 10}, 0.05),
        ({"learning_rate": 0.01, "learning_rate_decay": False}, 0.01),
    ],
)
def test_a_plain_learning_rate_decays_and_a_schedule_is_followed(settings, halfway):
    model = HJDQN("MlpPolicy", Scalar(), hold=1, **QUICK, **MODEL_FREE, **settings)
    model.learn(400, lambda local, _: local["self"].num_timesteps <= 200)
    assert model.policy.optimizer.param_groups[0]["lr"] == pytest.approx(halfway)


@pytest.mark.parametrize("n_envs", [1, 2])
def test_action_noise_replaces_the_default_noise(n_envs):
    for noise in (
        NormalActionNoise(np.full(1, 9.0), np.zeros(1)),
        OrnsteinUhlenbeckActionNoise(np.full(1, 9.0), np.zeros(1), 1, 1),
    ):
        model = HJDQN("MlpPolicy", make_vec_env(Scalar, n_envs), action_noise=noise, hold=1, **QUICK).learn(160)
        assert (everything_in(model.replay_buffer).controls[104:] == 3).all()


@pytest.mark.parametrize(
    ("settings", "updates"),
    [({"train_freq": 10, "gradient_steps": 3}, 30), ({"train_freq": (1, "episode"), "gradient_steps": -1}, 100)],
)
def test_train_freq_and_gradient_steps_count_as_in_sb3(settings, updates):
    assert HJDQN("MlpPolicy", Scalar(), hold=1, **QUICK, **settings).learn(200)._n_updates == updates
    peer = TD3("MlpPolicy", Scalar(), policy_kwargs={"net_arch": [4]}, **QUICK, **settings)
    assert peer.learn(200)._n_updates == updates


def test_the_callers_arguments_and_thread_count_stay_as_they_were(env):
    policy_kwargs = {"net_arch": [8]}
    th.set_num_threads(2)
    model = HJDQN("PDECnnPolicy", env, policy_kwargs=policy_kwargs, device="cpu", **QUICK).learn(120)
    threads = th.get_num_threads()
    th.set_num_threads(1)
    assert policy_kwargs == {"net_arch": [8]} and threads == 2 and model.device == th.device("cpu")


def test_a_diverging_loss_stops_training_with_a_message():
    model = HJDQN("MlpPolicy", Scalar(), learning_rate=1e6, update={"loss": "squared"}, **QUICK)
    with pytest.raises(DivergenceError, match="diverged at step"):
        model.learn(1000)


def with_spaces(**spaces):
    env = Scalar()
    vars(env).update(spaces)
    return env


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (gym.make("CartPole-v1"), {}, "use DQN"),
        (with_spaces(action_space=gym.spaces.Box(-np.inf, np.inf, (1,))), {}, "TransformAction"),
        (with_spaces(observation_space=gym.spaces.Dict(x=Scalar.observation_space)), {}, "FlattenObservation"),
        (Scalar(), {"policy": "PDECnnPolicy"}, "found no grid.*MlpPolicy"),
        (Scalar(), {"n_steps": 3}, "n_steps=3: use `hold`"),
        (Scalar(), {"use_sde": True}, "use_sde"),
        (Scalar(), {"replay_buffer_class": ReplayBuffer}, "cannot store held"),
        (Scalar(), {"lipschitz": 3}, "no argument 'lipschitz'"),
        (Scalar(), {"lipschitz_constant": 0}, "lipschitz_constant must be"),
        (Scalar(), {"hold": 0}, "hold must be a whole number"),
        (Scalar(), {"gamma": 1.5}, "gamma must be"),
        (Scalar(), {"update": {"residul": 1}}, "not 'residul'"),
        (Scalar(), {"policy_kwargs": {"n_critics": 2}}, "not 'n_critics'"),
    ],
)
def test_what_cannot_work_is_refused_at_construction_with_the_way_out(env, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        HJDQN(env=env, **{"policy": "MlpPolicy"} | settings)
