"""The whole controller as one ONNX file: `(observation, memory) → (action, next_memory)`."""

import copy
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch as th
from stable_baselines3.common.save_util import load_from_pkl
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hjdqn import storage
from sb3_hjdqn.control import Memory

if TYPE_CHECKING:
    from sb3_hjdqn.hjdqn import HJDQN


def export_controller(model: HJDQN, path: storage.File, vec_normalize: VecNormalize | str | Path | None = None) -> None:
    """Write what `predict` does with its state. The memory is the control, any state that it needs, and the step."""
    if find_spec("onnx") is None:
        raise ImportError('export needs onnx, and running the file onnxruntime: pip install "sb3-hjdqn[export]"')
    from sb3_hjdqn.tracing.graph import trace

    policy, statistics = model.policy, _statistics(model, vec_normalize)
    if not all(weights.isfinite().all() for weights in policy.q_net.parameters()):
        raise ValueError(f"not exporting to {path}: the network's weights are no longer finite")
    controller = copy.deepcopy(policy.controller).cpu().requires_grad_(False)
    blank, has_states = controller.blank_memory(1, policy.observation_size), policy.remembers_states()
    widths = [blank.controls.shape[1], *([blank.states.shape[1]] if has_states else []), 1]

    def step(observation: th.Tensor, memory: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        controls, *states, steps = memory.split(widths, dim=1)
        before = Memory(controls, states[0] if has_states else blank.states, steps.long()[:, 0])
        seen = observation if statistics is None else _normalised(observation, statistics)
        action, after = controller.forward(seen.reshape(len(seen), -1), before, policy.reach)
        next_memory = th.cat([after.controls, *([after.states] if has_states else []), steps + 1], dim=1)
        return action.view(-1, *policy.action_space.shape), next_memory

    inputs = {"observation": policy.observation_space.shape, "memory": (sum(widths),)}
    graph = trace(step, inputs, ["action", "next_memory"])
    graph.producer_name = "sb3-hjdqn"
    graph.metadata_props.add(key="dt", value=repr(model.dt))
    with storage.writing(path, "onnx") as stream:
        stream.write(graph.SerializeToString())


def _statistics(model: HJDQN, given: VecNormalize | str | Path | None) -> VecNormalize | None:
    """What normalises the model's observations, if anything does."""
    statistics = load_from_pkl(given) if isinstance(given, (str, Path)) else given or model.get_vec_normalize_env()
    if not isinstance(statistics, VecNormalize | None):
        raise ValueError(f"vec_normalize must be a VecNormalize or its file, not a {type(statistics).__name__}")
    if statistics is None or not statistics.norm_obs:
        if model.learned_normalised:
            raise ValueError(
                "the model learned from normalised observations, and its file does not hold their statistics: "
                'pass them, as in `export(path, vec_normalize="vecnormalize.pkl")`'
            )
        return None
    if (shape := statistics.observation_space.shape) != model.observation_space.shape:
        raise ValueError(
            f"VecNormalize has observations of shape {shape}, but the model takes {model.observation_space.shape}: "
            "it must be the last wrapper that changes them"
        )
    return statistics


def _normalised(observation: th.Tensor, statistics: VecNormalize) -> th.Tensor:
    """In float64 as `VecNormalize` does, since an entry that hardly varies is divided by almost zero."""
    moments: Any = statistics.obs_rms
    standard = (observation.double() - th.tensor(moments.mean)) / th.tensor(moments.var + statistics.epsilon).sqrt()
    return standard.float().clamp(-statistics.clip_obs, statistics.clip_obs)
