"""Symbols: tensors without data, whose operations become the nodes of an ONNX graph."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import onnx
import torch as th
from onnx import helper, numpy_helper
from torch._decomp import decomposition_table
from torch.utils._pytree import tree_leaves, tree_map_only

from sb3_hjdqn.tracing import branch, repeat
from sb3_hjdqn.tracing.operators import BATCH, OPERATORS, onnx_type

OPSET = 18


class Symbol(th.Tensor):
    """What does not depend on a symbol is computed as usual, and enters the graph as a constant."""

    graph: Graph
    label: str
    __torch_function__ = th._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs, name = kwargs or {}, operator.overloadpacket.__name__
        if name not in OPERATORS:
            return _by_simpler_operators(operator, args, kwargs)
        graph = next(each.graph for each in tree_leaves((args, kwargs)) if isinstance(each, Symbol))
        empty_args, empty_kwargs = tree_map_only(th.Tensor, _without_data, (args, kwargs))
        result = operator(*empty_args, **empty_kwargs | ({"device": "meta"} if "device" in kwargs else {}))
        labels = OPERATORS[name](graph, result, *args, **kwargs)
        if isinstance(result, th.Tensor):
            return graph.symbol(labels, result)
        return [label and graph.symbol(label, each) for label, each in zip(labels, result, strict=True)]


def _by_simpler_operators(operator: Any, args: Any, kwargs: Any) -> Any:
    if not operator._schema.is_mutable:
        for simpler in (decomposition_table.get(operator), operator.decompose):
            if simpler is not None and (result := simpler(*args, **kwargs)) is not NotImplemented:
                return result
    raise NotImplementedError(f"cannot export this network: {operator} has no ONNX form here")


def _without_data(tensor: th.Tensor) -> th.Tensor:
    return th.empty(tensor.shape, dtype=tensor.dtype, device="meta")


class Graph:
    """The nodes recorded so far. Values go by their labels, and nothing is computed or stored twice."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[tuple[Any, ...], onnx.TensorProto] = {}
        self.known: dict[str, Sequence[str]] = {}
        self.shapes: dict[str, th.Size] = {}
        self.labels = (f"v{number}" for number in count())
        self.first_input = ""  # which tells the batch size

    def symbol(self, label: str, like: th.Tensor) -> Symbol:
        symbol = th.Tensor._make_wrapper_subclass(Symbol, like.shape, dtype=like.dtype, device=th.device("cpu"))
        symbol.graph, symbol.label, self.shapes[label] = self, label, like.shape
        return symbol

    def label(self, value: Any, dtype: th.dtype | None = None) -> str:
        """Of a symbol or a constant, as that type."""
        if isinstance(value, Symbol):
            return value.label if dtype in (None, value.dtype) else self.node("Cast", value, to=onnx_type(dtype))
        if isinstance(value, str):
            return value
        array = th.as_tensor(value, dtype=dtype).detach().numpy()
        if any(size >= BATCH and size % BATCH == 0 for size in array.shape):
            raise NotImplementedError("cannot export this network: make tensors with `new_zeros`, not `torch.zeros`")
        key = array.dtype, array.shape, array.tobytes()
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, next(self.labels))
        return self.constants[key].name

    def node(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        return self.node_with(1, kind, *inputs, **attributes)[0]

    def node_with(self, outputs: int, kind: str, *inputs: Any, **attributes: Any) -> Sequence[str]:
        labels = [self.label(each) for each in inputs]
        key = repr((kind, sorted(labels) if kind in ("Add", "Mul") else labels, attributes))
        if key not in self.known:
            self.known[key] = [next(self.labels) for _ in range(outputs)]
            self.nodes.append(helper.make_node(kind, labels, self.known[key], **attributes))
        return self.known[key]

    def maker(self, value: Any) -> onnx.NodeProto:
        """The node that has this output; an empty one for an input or a constant."""
        label = self.label(value)
        return next((node for node in reversed(self.nodes) if label in node.output), onnx.NodeProto())

    def array(self, label: str) -> Any:
        """A constant's value, or None."""
        return next((numpy_helper.to_array(each) for each in self.constants.values() if each.name == label), None)

    def is_zero(self, value: Any) -> bool:
        maker = self.maker(value)
        array = self.array(maker.input[0] if maker.op_type == "Expand" else self.label(value))
        return array is not None and not array.any()

    def record(self, function: Callable[..., Any], inputs: dict[str, th.Tensor], names: Sequence[str] = ()) -> Any:
        """`function` as a graph of its own, which may use what the enclosing one has computed. Also its results."""
        with self._scope():
            symbols = [self.symbol(label, like) for label, like in inputs.items()]
            self.first_input = self.first_input or symbols[0].label
            results, outputs = function(*symbols), []
            for number, result in enumerate(results):
                outputs.append(_described(names[number] if names else next(self.labels), result))
                self.nodes.append(helper.make_node("Identity", [self.label(result)], [outputs[-1].name]))
            nodes = _needed(self.nodes, {output.name for output in outputs})
        described = [_described(label, like) for label, like in inputs.items()]
        return helper.make_graph(nodes, next(self.labels), described, outputs), results

    @contextmanager
    def _scope(self) -> Iterator[None]:
        outer = self.nodes, self.known
        self.nodes, self.known = [], dict(self.known)
        yield
        self.nodes, self.known = outer


@branch.register
def _record_branch(condition: Symbol, then: Callable[[], th.Tensor], otherwise: Callable[[], th.Tensor]) -> Symbol:
    graph = condition.graph
    first, (result,) = graph.record(lambda: [then()], {})
    second = graph.record(lambda: [otherwise()], {})[0]
    return graph.symbol(graph.node("If", condition.bool(), then_branch=first, else_branch=second), result)


@repeat.register(Symbol)
def _record_loop(*values: Any, step: Callable[..., Any], as_long_as: Callable[..., th.Tensor]) -> list[Symbol]:
    def body(iteration: Symbol, goes_on: Symbol, *before: Symbol) -> list[th.Tensor]:
        after = step(*before)
        return [as_long_as(*after), *after]

    graph, goes_on = values[0].graph, as_long_as(*values)
    inputs = {next(graph.labels): like for like in (th.tensor(0), goes_on, *values)}
    labels = graph.node_with(len(values), "Loop", "", goes_on, *values, body=graph.record(body, inputs)[0])
    return [graph.symbol(label, like) for label, like in zip(labels, values, strict=True)]


def trace(function: Callable[..., Any], inputs: dict[str, tuple[int, ...]], outputs: Sequence[str]) -> onnx.ModelProto:
    """A function of float32 tensors, which have a batch axis before the given shapes."""
    graph = Graph()
    with th.inference_mode(False), th.no_grad():
        examples = {name: th.empty(BATCH, *shape, dtype=th.float32, device="meta") for name, shape in inputs.items()}
        recorded = graph.record(function, examples, outputs)[0]
    used = {label for node in recorded.node for label in _read_by(node)}
    recorded.initializer.extend(each for each in graph.constants.values() if each.name in used)
    return helper.make_model_gen_version(recorded, opset_imports=[helper.make_opsetid("", OPSET)])


def _described(label: str, like: th.Tensor) -> onnx.ValueInfoProto:
    shape = ["batch" if size == BATCH else size for size in like.shape]
    return helper.make_tensor_value_info(label, onnx_type(like.dtype), shape)


def _needed(nodes: list[onnx.NodeProto], wanted: set[str]) -> list[onnx.NodeProto]:
    needed = []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.output):
            needed.append(node)
            wanted.update(_read_by(node))
    return needed[::-1]


def _read_by(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _read_by(inner)
