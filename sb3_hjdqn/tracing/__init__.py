"""Turning PyTorch code into an ONNX graph, by running it on symbols.

`torch.onnx.export` cannot follow ∇uQ through every network, takes a hundred times as long, and writes a slower graph.
Here `graph` records each operation, autograd's included, and `operators` has its ONNX form. A graph cannot see
Python's `if` and `while`, so code that is to be recorded writes them as below.
"""

from collections.abc import Callable
from functools import singledispatch
from typing import Any

import torch as th


@singledispatch
def branch(condition: th.Tensor, then: Callable[[], th.Tensor], otherwise: Callable[[], th.Tensor]) -> th.Tensor:
    return then() if condition else otherwise()


@singledispatch
def repeat(*values: th.Tensor, step: Callable[..., Any], as_long_as: Callable[..., th.Tensor]) -> tuple[th.Tensor, ...]:
    if th.compiler.is_exporting():  # by `torch.onnx.export`, as in SB3's recipe
        # Its loop would take a batch of one for a symbol, and then confuse that with every other size of one.
        static: dict[str, Any] = {"assume_static_by_default": True, "automatic_dynamic_shapes": False}
        with th._dynamo.config.patch(trace_autograd_ops=True, **static):
            return th.while_loop(as_long_as, step, values)
    while as_long_as(*values):
        values = step(*values)
    return values
