"""A compiled graph runs an attention as one call, and gives what its steps give."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mxnet import MXNetError, nd, sym
from relight._compiler.pipeline import Stage, run_passes
from relight._core.ops import registry
from relight._core.state.modes import Mode
from tests.engine.test_compiler import operators, typed
from tests.engine.twins import SHARED_LIBRARY, check_inference
from tests.helpers import check, plainly, with_threads

HEADS = 3


def stacks(batch, queries, keys, size):
    q = sym.var("q", shape=(batch, queries, HEADS, size)).transpose((0, 2, 1, 3))
    k = sym.var("k", shape=(batch, HEADS, size, keys)).swapaxes(2, 3)
    v = sym.var("v", shape=(batch, HEADS, keys, size + 1))
    return sym.batch_dot(q, k, transpose_b=True), lambda weights: sym.batch_dot(weights, v)


def interleaved(batch, queries, keys, size):
    x = sym.var("x", shape=(queries, batch, HEADS * 3 * size))
    scores = sym.contrib.interleaved_matmul_selfatt_qk(x, heads=HEADS)
    return scores, lambda weights: sym.contrib.interleaved_matmul_selfatt_valatt(x, weights, heads=HEADS)


def crossed(batch, queries, keys, size):
    q, x = sym.var("q", shape=(queries, batch, HEADS * size)), sym.var("x", shape=(keys, batch, HEADS * 2 * size))
    scores = sym.contrib.interleaved_matmul_encdec_qk(q, x, heads=HEADS)
    return scores, lambda weights: sym.contrib.interleaved_matmul_encdec_valatt(x, weights, heads=HEADS)


def is_joined(graph):
    return "_attention" in operators(run_passes(typed(graph), Stage.INFERENCE, Mode()))


@settings(max_examples=40, suppress_health_check=SHARED_LIBRARY)
@given(
    form=st.sampled_from([stacks, interleaved, crossed]),
    sizes=st.tuples(st.integers(1, 2), st.integers(4, 150), st.integers(4, 80), st.integers(1, 70)),
    scaled=st.sampled_from([lambda x: x, lambda x: x * 0.3, lambda x: x / 7]),
    bias_axes=st.none() | st.integers(0, 15),
    has_lengths=st.booleans(),
    threads=st.integers(1, 3),
)
def test_every_form(library, monkeypatch, form, sizes, scaled, bias_axes, has_lengths, threads):
    scores, weigh = form(*sizes)
    scores, [shape] = scaled(scores), scores.infer_shape()[1]
    if bias_axes is not None:
        bias = sym.var("bias", shape=tuple(1 if bias_axes >> axis & 1 else size for axis, size in enumerate(shape)))
        scores = sym.broadcast_add(scores, bias)
    lengths = (sym.var("lengths", shape=shape[:-1]) * 30).clip(0, shape[-1]).astype("int32")
    graph = weigh(sym.softmax(scores, lengths, use_length=True) if has_lengths else scores.softmax())
    assert is_joined(graph)
    with_threads(threads, lambda: check_inference(graph))
    with monkeypatch.context() as patch:  # The joined operator's own plain kernel.
        patch.setattr(registry.get("_attention"), "faster_kernels", [])
        check_inference(graph * 2)


def test_masks_of_minus_infinity_and_bad_lengths_act_as_in_a_softmax(library):
    scores, weigh = interleaved(1, 5, 5, 4)
    bias = np.triu(np.full((5, 5), -np.inf), 1)
    bias[2] = -np.inf
    arrays = nd.random.normal(shape=(5, 1, 36)), nd.array(bias[None])
    graph = weigh(sym.broadcast_add(scores, sym.var("bias", shape=(1, 5, 5))).softmax())
    check(nd.CachedOp(graph)(*arrays), plainly(nd.CachedOp(graph), *arrays), tol=1e-5)
    graph = weigh(sym.softmax(scores, sym.var("lengths"), use_length=True))
    with pytest.raises(MXNetError, match="length"):
        nd.CachedOp(graph)(arrays[0], nd.full((3, 5), 6, dtype="int32"))


def test_what_is_read_elsewhere_or_is_no_attention_stays_apart(library):
    scores, weigh = interleaved(2, 6, 6, 4)
    weights = scores.softmax()
    others = scores.softmax(axis=1), scores.softmax(temperature=2), (scores * -1).softmax(), (scores * 0).softmax()
    graphs = sym.Group([weigh(weights), weights]), sym.Group([weigh(weights), scores]), *map(weigh, others)
    assert is_joined(weigh(weights)) and not any(map(is_joined, graphs))
