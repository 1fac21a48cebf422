"""Printing a model and running its source in this process, which is much quicker than a conversion."""

import torch

import mxnet as mx
from mxnet import nd
from relight._core.types.specs import Facts
from relight._export.model import Model
from relight._export.source.printing import printed


def written(model, *feeds, **settings):
    """Return the source for some dicts of example arrays, and the module that it makes."""
    trials = [{name: Facts(array.shape, array.dtype) for name, array in feed.items()} for feed in feeds]
    source = printed(model, trials, **settings)
    scope = {"__file__": "model.py"}
    exec(source.text, scope)
    module = scope["Model"]()
    module.load_state_dict(source.tensors)
    return source, module.eval()


def outputs_of(module, tensors):
    found = module(*tensors)
    return found if isinstance(found, tuple) else (found,)


def assert_agrees(model, module, feed):
    with torch.no_grad():
        found = outputs_of(module, [array.tensor.clone() for array in feed.values()])
    for ours, theirs in zip(model.run(feed), found, strict=True):
        peak = float(ours.tensor.double().nan_to_num(0, 0, 0).abs().max()) if ours.spec.size else 0
        torch.testing.assert_close(theirs, ours.tensor, rtol=0, atol=1e-4 * peak, equal_nan=True)


def seeded(block, *inputs):
    mx.random.seed(0)
    block.initialize(mx.init.Xavier())
    block(*inputs)
    for name, parameter in block.collect_params().items():
        if name.endswith(("bias", "beta", "gamma", "running_mean", "running_var")):
            parameter.set_data(parameter.data() + nd.random.uniform(0, 0.2, parameter.shape))
    return block


def converted(block, *examples):
    """Return the source and the module of a block. They are checked on each example, which is a list of arrays."""
    names = [f"data{at}" for at in range(len(examples[0]))]
    outputs = block(*map(mx.sym.var, names))
    graph = (outputs if isinstance(outputs, mx.sym.Symbol) else mx.sym.Group(outputs)).handle
    parameters = block.collect_params()
    model = Model(graph, {name: each.data().handle for name, each in parameters.items()}, False)
    feeds = [{name: array.handle for name, array in zip(names, example, strict=True)} for example in examples]
    source, module = written(model, *feeds, frozen=[name for name, p in parameters.items() if p.grad_req == "null"])
    for feed in feeds:
        assert_agrees(model, module, feed)
    return source, module
