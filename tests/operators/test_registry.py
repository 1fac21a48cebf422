"""What the engine promises for every operator, whichever it is: `grad_req`, unused outputs and sparse inputs."""

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, nd, sym
from relight._core.ops import registry
from relight._core.state import random
from tests.operators import running
from tests.operators.running import hybridized, imperative, name_of, symbolic, to_numpy
from tests.operators.test_table import CASES, assert_close, each

DIFFERENTIABLE = [case for case in CASES if running.wanted(case) and case.dtypes[0] != "bool"]
# These treat what is not stored differently from a zero, by design. test_sparse_kernels.py says how.
STORED_ONLY = {"_scatter_plus_scalar", "_scatter_minus_scalar"}


def through_the_tape(make):
    def run(case, dtype, req, heads_of):
        arrays = running.arrays_for(case, dtype)
        for at in running.wanted(case):
            arrays[at].attach_grad(req)
            arrays[at].grad[:] = 1
        random.seed(1)
        with autograd.record(train_mode=case.training):
            outputs = make(case, dtype)(*arrays)
        heads = heads_of(outputs)
        autograd.backward([outputs[at] for at in heads], list(heads.values()), train_mode=case.training)
        return {at: arrays[at].grad for at in running.wanted(case)}

    return run


def through_an_executor(case, dtype, req, heads_of):
    heads = heads_of(outputs_of(case, dtype))
    named = {f"in{at}": array for at, array in enumerate(running.arrays_for(case, dtype))}
    grads = {f"in{at}": nd.ones_like(named[f"in{at}"]) for at in running.wanted(case)}
    graph = running.symbol_of(case, dtype)
    executor = sym.Group([graph[at] for at in heads]).bind(mx.cpu(), named, grads, req, named)
    random.seed(1)
    executor.forward(is_train=case.training)
    executor.backward(list(heads.values()))
    return {at: grads[f"in{at}"] for at in running.wanted(case)}


WAYS = {
    "imperative": through_the_tape(running.eager_function),
    "hybridized": through_the_tape(running.hybrid_function),
    "symbolic": through_an_executor,
}


def outputs_of(case, dtype):
    return imperative(case, dtype, running.arrays_for(case, dtype), gradients=False).outputs


@each(DIFFERENTIABLE)
def test_grad_req_add_adds(case):
    dtype = case.dtypes[0]

    def heads(outputs):
        return dict(enumerate(running.heads_for(case, outputs, dtype)))

    with mx.np_shape(case.np_shape):
        written = WAYS["imperative"](case, dtype, "write", heads)
        for way, run in WAYS.items():
            for at, added in run(case, dtype, "add", heads).items():
                assert_close(added, to_numpy(written[at]) + 1, dtype, f"gradient {at}, {way}")


@each([case for case in DIFFERENTIABLE if registry.get(case.op).outputs])
def test_an_unused_output_counts_as_zeros(case):
    with mx.np_shape(case.np_shape):
        for dtype in [dtype for dtype in case.dtypes if dtype != "bool"]:
            outputs = outputs_of(case, dtype)
            heads = running.heads_for(case, outputs, dtype)
            for used in range(len(outputs)) if len(outputs) > 1 else []:
                alone = {used: heads[used]}
                padded = {at: alone.get(at, nd.zeros_like(head)) for at, head in enumerate(heads)}
                want = WAYS["imperative"](case, dtype, "write", lambda _, heads=padded: heads)
                for way, run in WAYS.items():
                    for at, grad in run(case, dtype, "write", lambda _, heads=alone: heads).items():
                        assert grad.dtype == want[at].dtype
                        assert_close(grad, to_numpy(want[at]), dtype, f"gradient {at} from {used} in {dtype}, {way}")


def with_holes(values):
    """Zero every other row, and every third element."""
    values = values.copy()
    values[1::2] = 0
    values.flat[2::3] = 0
    return values


def dense_run(case, dtype, values, gradients):
    random.seed(1)
    return imperative(case, dtype, running.arrays_for(case, dtype, values), gradients)


def arrays_of(result):
    return [*result.outputs, *result.inputs, *result.grads.values()]


def sparse_variant(case, dtype, position, gradients):
    """Return inputs with zeros in one of them, if the operator's domain has room for that, and the dense result."""
    values = case.values(dtype)
    # A lazy optimizer step skips the gradient's missing rows, where a dense one applies decay and momentum.
    if not (case.op.endswith("_update") and position == 1):
        holed = [with_holes(each) if at == position else each for at, each in enumerate(values)]
        try:
            result = dense_run(case, dtype, holed, gradients)
            if all(np.isfinite(to_numpy(array)).all() for array in arrays_of(result)):
                return holed, result
        except mx.MXNetError:
            pass
    return values, dense_run(case, dtype, values, gradients)


def must_refuse(case, position, stype, result):
    """Whether storage inference asks for a csr output that is no matrix, as it does in MXNet."""
    source = {"take": 0, "broadcast_mul": 0, "broadcast_div": 0, "dot": 1}.get(registry.get(case.op).name)
    declines = case.attrs.get("axis") or case.attrs.get("transpose_a") or case.attrs.get("mode") == "raise"
    return (position, stype) == (source, "csr") and not declines and result.outputs[0].ndim != 2


@each([case for case in CASES if case.inputs and case.op not in STORED_ONLY])
@pytest.mark.filterwarnings("ignore::relight._core.types.errors.DenseFallback")
def test_a_sparse_input_gives_the_dense_answer(case):
    dtype, gradients = case.dtypes[0], case in DIFFERENTIABLE
    ways = [imperative, symbolic, hybridized]
    with mx.np_shape(case.np_shape):
        for position, given in enumerate(case.values(dtype)):
            if not given.ndim:
                continue
            values, want = sparse_variant(case, dtype, position, gradients)
            for stype in ["row_sparse", "csr"] if given.ndim == 2 else ["row_sparse"]:
                for run in ways:
                    if run is symbolic and position == 1 and "fixed gamma" in str(case):
                        continue  # An executor fills a fixed gamma with ones, which the expected call does not.
                    arrays = running.arrays_for(case, dtype, values)
                    arrays[position] = nd.cast_storage(arrays[position], stype=stype)
                    random.seed(1)
                    if must_refuse(case, position, stype, want):
                        with pytest.raises(mx.MXNetError, match="cannot have csr storage"):
                            run(case, dtype, arrays, gradients)
                        continue
                    pairs = zip(arrays_of(run(case, dtype, arrays, gradients)), arrays_of(want), strict=True)
                    for at, (got, dense) in enumerate(pairs):
                        assert name_of(got.dtype) == name_of(dense.dtype)
                        assert_close(
                            got, to_numpy(dense), dtype, f"array {at}, {stype} input {position}, {run.__name__}"
                        )
