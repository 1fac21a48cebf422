"""Gluon blocks and checkpoints as PyTorch source."""

import os
from collections.abc import Sequence
from typing import Any

from mxnet import symbol
from mxnet._kinds import is_numpy, like
from mxnet.gluon import Block, Constant
from mxnet.gluon.block._nesting import flatten_present, regroup_present
from mxnet.ndarray import NDArray
from mxnet.symbol import Symbol
from mxnet.util import is_np_shape
from relight._apps.tools import loading
from relight._apps.tools.checkpoints import listed
from relight._core.runtime.array import Array
from relight._core.state.modes import switched
from relight._core.types.errors import ArgumentError, UnsupportedError
from relight._export.model import Model, in_calling_order
from relight._graph.graph import Entry, Graph, Node


def to_torch_source(
    model: Any, path: str | os.PathLike[str], *inputs: Any, tolerance: float | None = None
) -> list[str]:
    """Write `model` as PyTorch source to `path`, which ends in `.py`, and its weights beside it as `.safetensors`.

    `model` is a Gluon block, a path as the `relight` command takes it, or what `mx.model.load_checkpoint` returns.
    `inputs` are example arrays, as the model takes them. The file is run on those and at other sizes, and is written
    only if it agrees to `tolerance` of each output's largest value, by default 1e-4. Its `load()` returns the module.

    Return the ways in which training it differs from training the original. The file lists them too.
    """
    from relight._export.source.conversion import convert  # It needs the safetensors package.

    arrays, nesting = flatten_present(inputs, "input")
    if not arrays or not all(isinstance(each, NDArray) for each in arrays):
        raise TypeError("to_torch_source needs an example NDArray for each of the model's inputs, after the path.")
    frozen: list[str] = []
    constant: list[str] = []
    if isinstance(model, Block):
        names = [f"data{number}" for number in range(len(arrays))] if arrays[1:] else ["data"]
        original = _with_multipliers(_traced(model, arrays, nesting, names), model)
        parameters = model.collect_params()
        frozen = [each.name for each in parameters.values() if each.grad_req == "null"]
        constant = [each.name for each in parameters.values() if isinstance(each, Constant)]
        read = {node.name for node in original.variables}
        weights = {each.name: each._reduce(copy=False).handle for each in parameters.values() if each.name in read}
        converted = Model(original, weights, is_np_shape() or any(map(is_numpy, arrays)))
        if strays := [name for name in converted.inputs if name not in names]:
            raise ArgumentError(f"the block reads {listed(strays)}, which is neither an input nor a parameter of it.")
    else:
        original, converted = _of_checkpoint(model)
        names = in_calling_order(converted.inputs)
        if len(names) != len(arrays):
            raise ArgumentError(f"the model's inputs are {listed(names)}, but there are {len(arrays)} examples.")
    examples = {
        name: Array.from_numpy(each.asnumpy(), each.handle.dtype) for name, each in zip(names, arrays, strict=True)
    }
    return list(
        convert(
            converted, examples, path, original=original, frozen=frozen, constant=constant, tolerance=tolerance
        ).notes
    )


def _traced(block: Block, arrays: Sequence[NDArray], nesting: Any, names: Sequence[str]) -> Graph:
    """Call the block on symbols, which leaves any graph that it has cached as it is."""
    variables = [like(symbol.var(name), array) for name, array in zip(names, arrays, strict=True)]
    with switched(recording=False, training=False):
        if any(each._data is None for each in block.collect_params().values()):
            block(*regroup_present(arrays, nesting))  # This settles their shapes, or says that they need initialising.
        try:
            outputs, _ = flatten_present(block(*regroup_present(variables, nesting)), "output")
            return symbol.Group(outputs).handle
        except Exception as error:
            raise UnsupportedError(
                f"{type(block).__name__} cannot be traced, as hybridize() would trace it, so it has no graph: {error}"
            ) from error


def _with_multipliers(graph: Graph, block: Block) -> Graph:
    """A parameter's variable has the multipliers of its first trace, but a trainer reads those that it has now."""
    now = {
        each.name: {"__lr_mult__": str(each.lr_mult), "__wd_mult__": str(each.wd_mult)}
        for each in block.collect_params().values()
    }

    def renew(node: Node, _: tuple[Entry, ...]) -> list[Entry] | None:
        if node.is_variable and node.name in now:
            return Node(node.name, text=node.text | now[node.name]).outputs
        return None

    return graph.rewrite(renew)


def _of_checkpoint(model: Any) -> tuple[Graph, Model]:
    if isinstance(model, str | os.PathLike):
        saved = loading.load(model)
        saved.check_runnable()
        if saved.onnx:
            raise UnsupportedError("source takes every size, and an ONNX model converts for only one.")
        return saved.saved_graph, Model(saved.graph, saved.weights, saved.np_shape)
    if isinstance(model, tuple | list) and len(model) == 3 and isinstance(model[0], Symbol):
        weights = {name: array.handle for part in model[1:] for name, array in part.items()}
        return model[0].handle, Model(model[0].handle, weights, is_np_shape())
    raise TypeError(
        f"to_torch_source takes a Block, a path or (symbol, arg_params, aux_params), not a {type(model).__name__}."
    )
