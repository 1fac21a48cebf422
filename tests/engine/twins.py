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
