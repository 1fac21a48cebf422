"""Comparing native kernels with their plain twins."""

from functools import partial

import numpy as np
from hypothesis import HealthCheck

from mxnet import autograd, nd, sym
from tests.helpers import leaf, plainly

SHARED_LIBRARY = [HealthCheck.function_scoped_fixture]


def check_gradients(function, shapes, tol):
    """Compare a function's result and gradients, called eagerly and compiled, with the plain kernels'."""
    values = [np.random.randn(*shape) for shape in shapes]
    graph = function(sym, *(sym.var(str(at)) for at in range(len(shapes))))

    def compiled(*arrays):
        return nd.CachedOp(graph)(*(arrays[int(name)] for name in graph.list_inputs()))

    def run(evaluate):
        arrays = [leaf(each) for each in values]
        with autograd.record():
            output = evaluate(*arrays)
        output.backward(nd.array(np.random.RandomState(0).randn(*output.shape)))
        return [output, *(array.grad for array in arrays)]

    eager = partial(function, nd)
    for expected, *found in zip(plainly(run, eager), run(eager), run(compiled), strict=True):
        for each in found:
            assert np.abs(each.asnumpy() - expected.asnumpy()).max() <= tol * np.abs(expected.asnumpy()).max()


def check_inference(graph, tol=1e-4, **shapes):
    """Compare a compiled graph's outputs with the plain kernels', for weights that keep its values in range."""
    arguments, _, states = graph.infer_shape(**shapes)
    known = dict(zip(graph.list_arguments() + graph.list_auxiliary_states(), arguments + states, strict=True))
    arrays = []
    for name in graph.list_inputs():
        values = np.random.randn(*known[name]) / (np.prod(known[name][1:]) ** 0.5 if "weight" in name else 1)
        arrays.append(nd.array(1 + values**2 if "var" in name else values))
    results = nd.CachedOp(graph)(*arrays), plainly(nd.CachedOp(graph), *arrays)
    for found, expected in zip(*(each if len(graph) > 1 else [each] for each in results), strict=True):
        assert np.abs(found.asnumpy() - expected.asnumpy()).max() <= tol * np.abs(expected.asnumpy()).max()
