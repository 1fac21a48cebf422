"""The ways in which a case can be run, through the public API alone."""

from dataclasses import dataclass, field

import numpy as np

import mxnet as mx
from mxnet import autograd, gluon, nd, sym


@dataclass
class Result:
    outputs: list
    inputs: list  # As they are afterwards, since some are state.
    grads: dict = field(default_factory=dict)  # By the input's position.


def to_array(values, dtype):
    return nd.array(values, dtype="float32").astype(dtype) if dtype == "bfloat16" else nd.array(values, dtype=dtype)


def name_of(dtype):
    return "bfloat16" if np.dtype(dtype).names else np.dtype(dtype).name


def to_numpy(array):
    return (array.astype("float32") if name_of(array.dtype) == "bfloat16" else array).asnumpy()


def arrays_for(case, dtype, values=None):
    values = case.values(dtype) if values is None else values
    return [to_array(v, each.dtype(dtype)) for each, v in zip(case.inputs, values, strict=True)]


def call(F, case, dtype, inputs):
    spaces = {"_contrib_": F.contrib, "_image_": F.image, "_linalg_": F.linalg}
    prefix = next((prefix for prefix in spaces if case.op.startswith(prefix)), "")
    function = getattr(spaces.get(prefix, F._internal if case.op[0] == "_" else F.op), case.op.removeprefix(prefix))
    return function(*inputs, **case.attributes(dtype))


def symbol_of(case, dtype):
    return call(sym, case, dtype, [sym.var(f"in{position}") for position in range(len(case.inputs))])


def as_list(outputs):
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]


def eager_function(case, dtype):
    return lambda *arrays: as_list(call(nd, case, dtype, arrays))


def hybrid_function(case, dtype, **flags):
    if not case.inputs:  # A block takes at least one input.
        return lambda: as_list(nd.CachedOp(symbol_of(case, dtype))())

    class Block(gluon.HybridBlock):
        def hybrid_forward(self, F, *inputs):
            return call(F, case, dtype, inputs)

    block = Block()
    block.hybridize(**flags)
    return lambda *arrays: as_list(block(*arrays))


def heads_for(case, outputs, dtype):
    return [to_array(case.head(at, out.shape, dtype), name_of(out.dtype)) for at, out in enumerate(outputs)]


def wanted(case):
    return [position for position, each in enumerate(case.inputs) if each.differentiable]


def has_gradients(case, dtype):
    return bool(wanted(case)) and dtype != "bool"


def on_the_tape(function, case, dtype, arrays, gradients):
    if not gradients:
        with autograd.pause(train_mode=case.training):
            return Result(function(*arrays), arrays)
    for position in wanted(case):
        arrays[position].attach_grad()
        arrays[position].grad[:] = 7  # It must be overwritten, also by a gradient of zero.
    with autograd.record(train_mode=case.training):
        outputs = function(*arrays)
    autograd.backward(outputs, heads_for(case, outputs, dtype), train_mode=case.training)
    return Result(outputs, arrays, {position: arrays[position].grad for position in wanted(case)})


def imperative(case, dtype, arrays, gradients):
    return on_the_tape(eager_function(case, dtype), case, dtype, arrays, gradients)


def hybridized(case, dtype, arrays, gradients):
    return on_the_tape(hybrid_function(case, dtype), case, dtype, arrays, gradients)


def symbolic(case, dtype, arrays, gradients):
    graph = sym.load_json(symbol_of(case, dtype).tojson(remove_amp_cast=False))
    named = {f"in{position}": array for position, array in enumerate(arrays)}
    grads = {position: nd.ones_like(arrays[position]) for position in wanted(case) if gradients}
    buffers = {f"in{position}": grad for position, grad in grads.items()}
    executor = graph.bind(mx.current_context(), named, buffers, aux_states=named)
    outputs = executor.forward(is_train=case.training)
    if gradients:
        executor.backward(heads_for(case, outputs, dtype))
    return Result(outputs, arrays, grads)
