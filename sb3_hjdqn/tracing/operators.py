"""The ONNX form of PyTorch's basic operators. PyTorch itself reduces the others to these.

Each takes the graph, a tensor shaped as the result, and the operator's arguments, and returns the result's label.
At a controller's sizes a node's overhead outweighs its arithmetic, so some of them merge with the node before.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch as th
from onnx import helper
from torch import Tensor

if TYPE_CHECKING:
    from sb3_hjdqn.tracing.graph import Graph

BATCH = 1_000_003  # the batch size of the symbols: a prime, so that every size which stems from it can be told


def onnx_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(th.empty(0, dtype=dtype).numpy().dtype)


# Entry by entry


def elementwise(kind: str, g: Graph, out: Tensor, *operands: Any) -> str:
    dtype = th.result_type(*operands) if out.dtype == th.bool and len(operands) == 2 else out.dtype
    return g.node(kind, *(g.label(each, dtype) for each in operands))


def add(kind: str, g: Graph, out: Tensor, x: Any, y: Any, alpha: float = 1) -> str:
    y = y if alpha == 1 else alpha * y
    if g.is_zero(y) and getattr(x, "shape", None) == out.shape:
        return g.label(x, out.dtype)
    before = g.maker(y)
    if kind == "Add" and before.op_type == "Gemm" and len(before.input) == 2 and y.shape == out.shape:
        return g.node("Gemm", *before.input, g.label(x, out.dtype), alpha=before.attribute[0].f)
    return elementwise(kind, g, out, x, y)


def multiply(g: Graph, out: Tensor, x: Any, y: Any) -> str:
    return filled(0, g, out) if g.is_zero(x) or g.is_zero(y) else elementwise("Mul", g, out, x, y)


def add_product(g: Graph, out: Tensor, x: Tensor, y: Tensor, z: Tensor, value: float = 1) -> str:
    return add("Add", g, out, x, y * z, value)


def where(g: Graph, out: Tensor, condition: Tensor, x: Any, y: Any) -> str:
    return g.node("Where", condition, g.label(x, out.dtype), g.label(y, out.dtype))


def clamp(g: Graph, out: Tensor, x: Any, min: Any = None, max: Any = None) -> str:
    x = x if min is None else elementwise("Max", g, out, x, min)
    return x if max is None else elementwise("Min", g, out, x, max)


def same(g: Graph, out: Tensor, x: Tensor, *_: Any, **__: Any) -> str:
    return g.label(x, out.dtype)


# Products and sums


def product(g: Graph, out: Tensor, bias: Any, x: Tensor, weights: Tensor, alpha: float = 1) -> str:
    """`bias + alpha x @ weights`. Constant weights take over a constant scaling of x's columns."""
    if bias is None and (g.is_zero(x) or g.is_zero(weights)):  # as the MLP's last layer is, in an identified start
        return filled(0, g, out)
    before, matrix = g.maker(x), g.array(g.label(weights))
    operands: list[Any] = [x, weights]
    if before.op_type in ("Mul", "Div") and matrix is not None:
        scale = g.array(before.input[1])
        if scale is not None and scale.shape == matrix.shape[:1] and g.shapes.get(before.input[0]) == x.shape:
            scale = scale[:, None]
            operands = [before.input[0], matrix * scale if before.op_type == "Mul" else matrix / scale]
    return g.node("Gemm", *operands, *([] if bias is None else [bias]), alpha=float(alpha))


def reduce(kind: str, g: Graph, out: Tensor, x: Tensor, dim: Any = (), keepdim: bool = False, dtype: Any = None) -> str:
    operand, before = g.label(x, out.dtype), g.maker(g.label(x, out.dtype))
    if kind == "ReduceSum" and before.op_type == "Pow" and np.array_equal(g.array(before.input[1]), 2):
        kind, operand = "ReduceSumSquare", before.input[0]
    return g.node(kind, operand, np.array(dim or range(x.ndim), np.int64), keepdims=keepdim)


def norm(g: Graph, out: Tensor, x: Tensor, order: float = 2, *args: Any, **kwargs: Any) -> str:
    return reduce({1: "ReduceL1", 2: "ReduceL2"}[int(order)], g, out, x, *args, **kwargs)


# Shapes


def sizes(g: Graph, shape: Sequence[int]) -> str:
    batch = g.node("Shape", g.first_input, end=1)
    parts = [g.node("Mul", batch, [size // BATCH]) if size and size % BATCH == 0 else [size] for size in shape]
    return g.node("Concat", *parts, axis=0) if parts else g.label([], th.int64)


def reshape(g: Graph, out: Tensor, x: Tensor, *_: Any) -> str:
    before = g.maker(x)
    label = before.input[0] if before.op_type == "Reshape" else g.label(x)
    if g.shapes.get(label) == out.shape:
        return label
    return g.node("Reshape", label, np.array([-1 if size % BATCH == 0 else size for size in out.shape], np.int64))


def expand(g: Graph, out: Tensor, x: Any, *_: Any, **__: Any) -> str:
    return g.label(x) if x.shape == out.shape else g.node("Expand", x, sizes(g, out.shape))


def filled(value: Any, g: Graph, out: Tensor, *_: Any, **__: Any) -> str:
    return expand(g, out, th.tensor(value, dtype=out.dtype))


def permute(g: Graph, out: Tensor, x: Tensor, order: Sequence[int]) -> str:
    return g.node("Transpose", x, perm=[axis % x.ndim for axis in order])


def concatenate(g: Graph, out: Tensor, parts: Sequence[Tensor], dim: int = 0) -> str:
    return g.node("Concat", *(g.label(part, out.dtype) for part in parts if part.numel()), axis=dim)


def split(g: Graph, out: Any, x: Tensor, widths: Sequence[int], dim: int = 0) -> Sequence[str]:
    return g.node_with(len(widths), "Split", x, widths, axis=dim)


def cut(g: Graph, out: Tensor, x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> str:
    start, end, _ = slice(start, end).indices(x.shape[dim])
    return g.label(x) if out.shape == x.shape else g.node("Slice", x, [start], [end], [dim], [step])


def pad(g: Graph, out: Tensor, x: Tensor, widths: Sequence[int], value: float = 0) -> str:
    axes = [-1 - axis for axis in range(len(widths) // 2)]
    return g.node("Pad", x, [*widths[::2], *widths[1::2]], g.label(value, out.dtype), axes)


# Indices


def take(g: Graph, out: Tensor, x: Tensor, dim: int, indices: Any) -> str:
    if isinstance(indices, int) and x.shape[dim] == 1:
        return reshape(g, out, x)
    return g.node("Gather", x, indices, axis=dim)


def index(g: Graph, out: Tensor, x: Tensor, indices: Sequence[Tensor | None]) -> str:
    return take(g, out, x, *_only_axis(indices))


def add_at(g: Graph, out: Tensor, x: Tensor, dim: int, indices: Tensor, values: Tensor) -> str:
    spread = expand(g, values, indices.view(-1, *[1] * (x.ndim - 1 - dim % x.ndim)))
    return g.node("ScatterElements", x, spread, values, axis=dim, reduction="add")


def put_at(g: Graph, out: Tensor, x: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> str:
    """The gradient of `index`."""
    if not accumulate:
        raise NotImplementedError("cannot export this network: it assigns to entries of a tensor")
    dim, indices = _only_axis(indices)
    return add_at(g, out, x, dim, indices.flatten(), values.flatten(dim, dim + indices.ndim - 1))


def _only_axis(indices: Sequence[Tensor | None]) -> tuple[int, Tensor]:
    given = [(dim, each) for dim, each in enumerate(indices) if each is not None]
    if len(given) > 1:
        raise NotImplementedError("cannot export this network: it indexes several axes at once")
    return given[0]


# Convolutions, pooling and normalisation, with the gradients in their inputs


def convolve(g: Graph, out: Tensor, x: Tensor, kernel: Tensor, bias: Any, *settings: Any) -> str:
    return g.node("Conv", x, kernel, *([] if bias is None else [bias]), **_window(*settings))


def convolve_back(g: Graph, out: Any, slopes: Tensor, x: Tensor, kernel: Tensor, _: Any, *settings: Any) -> Any:
    window = _window(*settings[:-1])
    axes = zip(x.shape[2:], kernel.shape[2:], *settings[:3], strict=True)
    unreached = [(size + 2 * pad - gap * (width - 1) - 1) % stride for size, width, stride, pad, gap in axes]
    return g.node("ConvTranspose", slopes, kernel, output_padding=unreached, **window), None, None


def _window(strides: Any, pads: Any, dilations: Any, transposed: bool, _: Any, groups: int) -> dict[str, Any]:
    if transposed:
        raise NotImplementedError("cannot export this network: it has a transposed convolution")
    return {"strides": strides, "pads": [*pads, *pads], "dilations": dilations, "group": groups}


def pool(g: Graph, out: Any, x: Tensor, kernel: Any, strides: Any = (), pads: Any = (0, 0)) -> Sequence[str]:
    """Its indices count through the whole tensor, where PyTorch's count through one channel."""
    return g.node_with(2, "MaxPool", x, kernel_shape=kernel, strides=strides or kernel, pads=[*pads, *pads])


def pool_back(g: Graph, out: Tensor, slopes: Any, x: Tensor, *settings: Any) -> str:
    zeros, indices = x.new_zeros(x.numel()), settings[-1]
    return g.label(zeros.index_add(0, indices.flatten(), slopes.flatten()).view_as(x))


def standardise(g: Graph, out: Any, x: Tensor, gain: Tensor, bias: Tensor, *settings: Any) -> Sequence[str]:
    """Each channel of each image. Also its mean, and the reciprocal of its spread."""
    _, channels, _, groups, eps = settings
    if groups != channels:
        raise NotImplementedError("cannot export this network: it normalises groups of channels")
    mean = x.mean((2, 3), keepdim=True)
    shrink = ((x - mean).square().mean((2, 3), keepdim=True) + eps).rsqrt()
    result = (x - mean) * shrink * gain[:, None, None] + bias[:, None, None]
    return [g.label(each) for each in (result, mean.flatten(1), shrink.flatten(1))]


def standardise_back(g: Graph, out: Any, slopes: Tensor, x: Tensor, *saved: Any) -> Any:
    mean, shrink, gain = (each[..., None, None] for each in saved[:3])
    standard = (x - mean) * shrink
    slopes = slopes - slopes.mean((2, 3), keepdim=True) - standard * (slopes * standard).mean((2, 3), keepdim=True)
    return g.label(slopes * (shrink * gain)), None, None


SAME_NAME = ("abs", "div", "erf", "exp", "log", "neg", "pow", "reciprocal", "relu", "sigmoid", "sign", "sqrt", "tanh")
ONE_TO_ONE = (
    {name: name.title() for name in SAME_NAME}
    | {f"{kind}_{name}": name.title() for kind in ("bitwise", "logical") for name in ("and", "or", "not")}
    | {"eq": "Equal", "gt": "Greater", "ge": "GreaterOrEqual", "lt": "Less", "le": "LessOrEqual"}
    | {"maximum": "Max", "minimum": "Min", "clamp_min": "Max", "clamp_max": "Min"}
)
OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: partial(elementwise, kind) for name, kind in ONE_TO_ONE.items()},
    **dict.fromkeys(("_to_copy", "alias", "clone", "detach"), same),
    **dict.fromkeys(("_unsafe_view", "squeeze", "unsqueeze", "view"), reshape),
    **dict.fromkeys(("new_zeros", "zeros_like"), partial(filled, 0)),
    **dict.fromkeys(("new_ones", "ones_like"), partial(filled, 1)),
    "add": partial(add, "Add"),
    "sub": partial(add, "Sub"),
    "rsub": lambda g, out, x, y, alpha=1: add("Sub", g, out, y, x, alpha),
    "mul": multiply,
    "addcmul": add_product,
    "ne": lambda g, out, x, y: g.node("Not", x == y),
    "isnan": lambda g, out, x: g.node("IsNaN", x),
    "rsqrt": lambda g, out, x: g.node("Reciprocal", x.sqrt()),
    "expm1": lambda g, out, x: g.label(x.exp() - 1),
    "log1p": lambda g, out, x: g.label((x + 1).log()),
    "silu": lambda g, out, x: g.label(x * x.sigmoid()),
    "where": where,
    "masked_fill": lambda g, out, x, mask, value: where(g, out, mask, value, x),
    "clamp": clamp,
    "mm": lambda g, out, x, weights: product(g, out, None, x, weights),
    "addmm": product,
    "bmm": partial(elementwise, "MatMul"),
    "sum": partial(reduce, "ReduceSum"),
    "mean": partial(reduce, "ReduceMean"),
    "amax": partial(reduce, "ReduceMax"),
    "linalg_vector_norm": norm,
    "min": partial(reduce, "ReduceMin"),
    "expand": expand,
    "permute": permute,
    "cat": concatenate,
    "split_with_sizes": split,
    "slice": cut,
    "constant_pad_nd": pad,
    "select": take,
    "index_select": take,
    "index": index,
    "index_add": add_at,
    "index_put": put_at,
    "convolution": convolve,
    "convolution_backward": convolve_back,
    "native_group_norm": standardise,
    "native_group_norm_backward": standardise_back,
    "max_pool2d_with_indices": pool,
    "max_pool2d_with_indices_backward": pool_back,
}
