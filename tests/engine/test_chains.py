"""Networks with branches run as few chains, and give what their layers give one by one."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mxnet import nd, random, sym
from relight._compiler.pipeline import Stage, run_passes
from relight._core.state.modes import Mode
from tests.engine.test_compiler import operators, typed
from tests.engine.twins import SHARED_LIBRARY, check_inference
from tests.helpers import check, plainly, random_array, with_threads


def conv(x, filters, side=1, **attrs):
    return sym.Convolution(x, kernel=(side, side), pad=(side // 2, side // 2), num_filter=filters, **attrs)


def shuffled(x, groups):
    return x.reshape((0, -4, groups, -1, -2)).swapaxes(1, 2).reshape((0, -3, -2))


def mean(x, counts_padding):
    return sym.Pooling(x, kernel=(3, 3), pad=(1, 1), pool_type="avg", count_include_pad=counts_padding)


#: Each takes two images, with their numbers of channels, and returns another with its number.
STEPS = [
    lambda x, n, y, m: (conv(x, 18).relu(), 18),
    lambda x, n, y, m: (conv(x, 6, 3), 6),
    lambda x, n, y, m: (conv(x, n, 3, num_group=n), n),
    lambda x, n, y, m: (conv(x, m) + y, m),
    lambda x, n, y, m: (sym.concat(x, y), n + m),
    lambda x, n, y, m: (sym.BatchNorm(sym.concat(y, x, y), fix_gamma=False).relu(), n + 2 * m),
    lambda x, n, y, m: (sym.concat(x, x).tanh() * sym.concat(x, conv(y, n)), 2 * n),
    lambda x, n, y, m: (shuffled(x, 3 if n % 3 == 0 else 2 if n % 2 == 0 else 1), n),
    lambda x, n, y, m: (x.split(num_outputs=2)[m % 2], n // 2) if n % 2 == 0 else (x.slice_axis(1, -1, None), 1),
    lambda x, n, y, m: (x.slice_axis(1, n // 3, n), n - n // 3),
    lambda x, n, y, m: (mean(x, m % 2 == 0), n),
    lambda x, n, y, m: (x.softmax(axis=1), n),
    lambda x, n, y, m: (
        sym.broadcast_mul(x, sym.FullyConnected(y.mean((2, 3)), num_hidden=n).reshape((0, 0, 1, 1))),
        n,
    ),
]


@settings(max_examples=80, suppress_health_check=SHARED_LIBRARY)
@given(
    shape=st.tuples(st.integers(1, 2), st.integers(1, 7), st.integers(1, 40), st.integers(1, 30)),
    steps=st.lists(st.tuples(st.sampled_from(STEPS), st.integers(1, 2), st.integers(1, 6), st.booleans()), max_size=12),
    threads=st.integers(1, 3),
)
def test_random_branches(library, shape, steps, threads):
    images, outputs = [(sym.var("x"), shape[1]), (conv(sym.var("y"), 12), 12)], []
    for step, first, second, is_output in steps:
        images.append(step(*images[-first], *images[-second % len(images)]))
        outputs += [images[-1][0]] * (is_output and second < 3)
    graph = sym.Group([*outputs, conv(sym.concat(images[0][0], images[1][0], images[-1][0]), 5)])
    with_threads(threads, lambda: check_inference(graph, x=shape, y=shape))


def dense_block(x):
    for _ in range(3):
        x = sym.concat(x, conv(conv(sym.BatchNorm(x).relu(), 16), 4, 3))
    return x


def shuffle_units(x):
    for _ in range(3):
        kept, changed = x.split(num_outputs=2)
        x = shuffled(sym.concat(kept, conv(changed, 4).relu()), 2)
    return conv(x, 3)


def heads(x):
    deeper = conv(x, 8, 3, stride=(2, 2))
    return sym.Group([conv(x, 2), conv(deeper, 2), deeper])


@pytest.mark.parametrize("network", [dense_block, shuffle_units, heads])
def test_a_network_with_branches_is_one_chain(library, network):
    graph = network(conv(sym.var("x"), 8))
    names = operators(run_passes(typed(graph, x=(1, 3, 9, 9)), Stage.INFERENCE, Mode()))
    assert [name for name in names if not name.startswith(("_prepare", "_gather"))] == ["_layers"]
    check_inference(graph, x=(1, 3, 9, 9))


def test_a_chain_whose_only_weights_are_a_norm(library):
    features = conv(sym.var("x"), 12)
    check_inference(sym.BatchNorm(sym.concat(features, features.softmax(axis=1))).relu(), x=(2, 3, 5, 4))


def test_a_chain_keeps_the_order_of_random_draws(library):
    features = conv(x := sym.var("x"), 4)
    draws = [sym.Dropout(each, mode="always") for each in (conv(features, 4), x)]
    graph = sym.Group([draws[0], conv(draws[1], 4) + features])
    arrays = [random_array(*shape) for shape in graph.infer_shape(x=(2, 3, 5, 4))[0]]

    def run():
        random.seed(1)
        return nd.CachedOp(graph)(*arrays)

    for found, expected in zip(run(), plainly(run), strict=True):
        check(found, expected, tol=1e-4)
