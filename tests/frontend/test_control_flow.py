"""foreach, while_loop, cond and masks. Each program is compared with the same one written as plain Python."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, gluon, nd, sym
from mxnet.gluon import nn
from relight._compiler.runtime import compiled
from tests.helpers import check, leaf, random_array


class Plain:
    """Stands for `F`, with control flow on single arrays or flat lists, and with nothing clever."""

    def __init__(self):
        self.contrib = self

    def __getattr__(self, name):
        return getattr(nd, name)

    def foreach(self, body, data, states):
        outputs = []
        for step in range(len(data[0] if isinstance(data, list) else data)):
            output, states = body([each[step] for each in data] if isinstance(data, list) else data[step], states)
            outputs.append(output)
        return nd.stack(*outputs) if isinstance(output, nd.NDArray) else [], states

    def while_loop(self, cond, func, states, max_iterations):
        outputs = []
        while len(outputs) < max_iterations and cond(*states):
            output, states = func(*states)
            outputs.append(output)
        return output is None or nd.stack(*outputs, *[0 * output] * (max_iterations - len(outputs))), states

    def cond(self, pred, then, otherwise):
        return then() if pred else otherwise()

    def boolean_mask(self, data, index):
        return data[np.flatnonzero(index.asnumpy())]


def recurrence(F, x, s, w):
    doubled = 2 * w
    outputs, (last,) = F.contrib.foreach(lambda row, h: (F.tanh(row * doubled + w), [h[0] * row]), x, [s])
    return [outputs, last]


def swapping(F, x, s, w):
    """Its body makes nothing: it hands on its arguments and an outer value."""
    outputs, states = F.contrib.foreach(lambda rows, h: (w, [h[1], rows[0] * rows[1] + h[0]]), [x, x], [s, s])
    return [outputs, *states]


def over_a_vector(F, x, s, w):
    return list(F.contrib.foreach(lambda item, total: (item * total, total + item), s * w, x.sum()))


def stopping_early(F, x, s, w):
    def step(i, h):
        return h * w, [i + 1, F.sin(h) * x.take(i).reshape(-1) + s]

    outputs, (_, last) = F.contrib.while_loop(lambda i, h: i < 3, step, [F.zeros(1), s], max_iterations=5)
    return [outputs, last]


def reaching_the_limit(F, x, s, w):
    return F.contrib.while_loop(lambda h: x.square().sum(), lambda h: (None, [h * w]), [s], max_iterations=3)[1]


def growing(F, x, s, w):
    grow = lambda h: (None, [F.concat(h, h.sum() * w.sum(), dim=0)])  # noqa: E731
    (last,) = F.contrib.while_loop(lambda h: F.ones_like(h).sum() < 5, grow, [s], max_iterations=9)[1]
    return [last * last, x * 1]


def branching(F, x, s, w):
    first = F.contrib.cond(x.square().sum() > 0, lambda: s * s, lambda: s * w)
    return [F.contrib.cond(x.square().sum() < 0, lambda: w * 1, lambda: F.concat(first, s, dim=0))]


def nested(F, x, s, w):
    def inner(item, total):
        return F.contrib.cond(item > 0, lambda: item * total, lambda: w.sum() * item), total + item * item

    def outer(row, h):
        outputs, total = F.contrib.foreach(inner, row, h.sum())
        (h,) = F.contrib.while_loop(lambda h: total * total, lambda h: (None, [F.tanh(h * w)]), [h], 2)[1]
        return outputs, h * row

    return list(F.contrib.foreach(outer, x, s))


def masking(F, x, s, w):
    kept = F.contrib.boolean_mask(x * x, F.broadcast_greater(x.sum(axis=1), x.sum(axis=1).min()))

    def step(row, h):
        return row * w, F.broadcast_mul(h, F.contrib.boolean_mask(row, row).sum())

    outputs, last = F.contrib.foreach(step, kept, s)
    return [outputs, last, kept]


PROGRAMS = [
    recurrence,
    swapping,
    over_a_vector,
    stopping_early,
    reaching_the_limit,
    growing,
    branching,
    nested,
    masking,
]


def plain(program):
    return lambda *arrays: program(Plain(), *arrays)


def imperative(program):
    return lambda *arrays: program(nd, *arrays)


def hybridized(program):
    block = nn.HybridLambda(program)
    block.hybridize()
    return block


def symbol_of(program):
    return sym.Group(program(sym, *map(sym.var, "xsw")))


def inputs(rows=4, req="write"):
    arrays = [
        leaf(np.random.RandomState(rows + n).randn(*s), grad_req=req) for n, s in enumerate([(rows, 2), [2], [2]])
    ]
    for array in arrays:
        array.grad[:] = 1
    return arrays


def heads_for(outputs):
    return [nd.arange(1, out.size + 1).reshape(out.shape).cos() for out in outputs]


def differentiated(function, arrays, order=1):
    with autograd.record():
        outputs = function(*arrays)
        loss = sum((out * head).sum() for out, head in zip(outputs, heads_for(outputs), strict=True))
        loss = loss + 0 * sum(array.sum() for array in arrays)
        if order == 2:
            loss = sum(slope.square().sum() for slope in autograd.grad(loss, arrays, create_graph=True))
    loss.backward()
    return [*outputs, *(array.grad for array in arrays)]


def check_all(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        check(got, want, tol=1e-4)


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("make", [imperative, hybridized])
def test_values_and_gradients_of_two_orders(program, make):
    function = make(program)
    for rows, order in (4, 1), (3, 1), (4, 2):
        want = differentiated(plain(program), inputs(rows), order)
        check_all(differentiated(function, inputs(rows), order), want)
        check_all(function(*inputs(rows)), want[:-3])


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("req", ["write", "add"])
@pytest.mark.parametrize("training", [True, False])
def test_in_an_executor_after_saving(program, req, training):
    text = symbol_of(program).tojson()
    graph = pickle.loads(pickle.dumps(sym.load_json(text)))
    assert graph.tojson() == text
    executor = graph.simple_bind(mx.cpu(), req, x=(4, 2), s=(2,), w=(2,))
    held = list(executor.outputs)
    for grad in executor.grad_arrays:
        grad[:] = 1
    outputs = executor.forward(training, **dict(zip("xsw", inputs(), strict=True)))
    executor.backward(heads_for(outputs))
    check_all([*held, *map(executor.grad_dict.get, "xsw")], differentiated(plain(program), inputs(req=req)))


@pytest.mark.parametrize(
    ("program", "shapes"),
    [
        (recurrence, [(4, 2), (2,)]),
        (over_a_vector, [(2, 1), (1,)]),
        (stopping_early, [(5, 2), (2,)]),
        (growing, [(0,), (4, 2)]),
        (branching, [(0,)]),
        (nested, [(4, 2, 1), (2,)]),
        (masking, [(0, 2), (2,), (0, 2)]),
    ],
)
def test_inference_states_the_shapes_that_values_cannot_change(program, shapes):
    assert symbol_of(program).infer_shape_partial(x=(4, 2), s=(2,), w=(2,))[1] == shapes


def test_inference_reaches_weights_and_states_through_a_body():
    graph = symbol_of(recurrence)
    assert graph.infer_shape(x=(4, 3))[0] == [(4, 3), (3,), (3,)]
    assert graph.infer_shape_partial(x=(0, 0), w=(3,))[0] == [(0, 3), (3,), (3,)]
    assert graph.infer_type(w="float16")[:2] == ([np.float16] * 3, [np.float16] * 2)
    with pytest.raises(mx.MXNetError, match=r"(?s)_foreach.*elemwise_mul.*needs shape"):
        graph.infer_shape(x=(4, 3), w=(2,))


class Network(gluon.HybridBlock):
    """Every layer is first met inside a body, and the start state learns its batch size there."""

    def __init__(self):
        super().__init__()
        with self.name_scope():
            self.cell, self.norm, self.yes, self.no = nn.Dense(3), nn.BatchNorm(), nn.Dense(2), nn.Dense(2)

    def hybrid_forward(self, F, x, flag):
        def step(row, h):
            return [], F.tanh(self.norm(self.cell(row)) + h)

        _, h = F.contrib.foreach(step, x, F.zeros((x.shape[1] if F is nd else 0, 3)))
        return F.contrib.cond(flag, lambda: self.yes(h), lambda: self.no(h))


def test_a_block_initialises_trains_and_exports(tmp_path):
    traced, eager, x = Network(), Network(), random_array(5, 4, 6)
    traced.initialize(mx.init.Normal(1))
    traced.hybridize()
    traced(x[:, :2], nd.ones(1))
    traced.save_parameters(tmp_path / "weights")
    eager.load_parameters(tmp_path / "weights")
    for flag, unused in (1, traced.no), (0, traced.yes):
        eager.collect_params().zero_grad()
        for net in traced, eager:
            with autograd.record():
                net(x, nd.array([flag])).square().backward()
        assert not unused.weight.grad().asnumpy().any()
        for ours, theirs in zip(traced.collect_params().values(), eager.collect_params().values(), strict=True):
            check(*(p.data() if p.grad_req == "null" else p.grad() for p in (ours, theirs)), tol=1e-3)
    gluon.Trainer(traced.collect_params(), "sgd").step(1)  # No gradient is stale.

    traced.export(tmp_path / "net")
    loaded = gluon.SymbolBlock.imports(tmp_path / "net-symbol.json", ["data0", "data1"], tmp_path / "net-0000.params")
    check(loaded(x, nd.zeros(1)), traced(x, nd.zeros(1)))
    # As in MXNet, whose checkpoints therefore hold a body's running statistics among the arguments.
    assert sym.load(tmp_path / "net-symbol.json").list_auxiliary_states() == []


def test_a_body_is_compiled_once_for_all_steps_and_lengths(monkeypatch):
    specialize, count = compiled.specialize, []
    monkeypatch.setattr(compiled, "specialize", lambda *args: count.append(1) or specialize(*args))
    block = hybridized(lambda F, x, s: F.contrib.foreach(lambda row, h: (row * h, h + row), x, s))
    for rows in 3, 50:
        block(nd.ones((rows, 2)), nd.ones(2))
    assert len(count) == 1


def test_each_step_draws_afresh_and_its_gradient_uses_that_draw():
    block = hybridized(lambda F, x: F.contrib.foreach(lambda row, _: (F.Dropout(row, p=0.5), []), x, [])[0])
    x = leaf(np.ones((2, 64)))
    with autograd.record():
        y = block(x)
    y.backward()
    check(x.grad, y)
    assert (y[0] != y[1]).sum() > 10


def test_only_the_chosen_branch_runs():
    """Even if it is a copy of a graph that was made before."""
    picking = gluon.SymbolBlock(sym.gather_nd(sym.var("a"), sym.full((1, 1), 9)), sym.var("a"))
    block = hybridized(lambda F, x, flag: F.contrib.cond(flag, lambda: picking(x), lambda: x.sum()))
    check(block(nd.ones(2), nd.zeros(1)), [2])
    with pytest.raises(IndexError, match="gather_nd"):
        block(nd.ones(2), nd.ones(1))


def test_loops_that_take_no_step():
    def program(F, x, s):
        first = F.contrib.foreach(lambda row, h: ((row * h).astype("int32"), h), x, s)
        return [*first, *F.contrib.while_loop(lambda h: h.sum() < 0, lambda h: (h.tile(2), h), s, max_iterations=3)]

    s = leaf([1, 2])
    with mx.np_shape(), autograd.record():
        rows, first, padded, second = hybridized(program)(nd.zeros((0, 2)), s)
        eager = program(nd, nd.zeros((0, 2)), s)
    autograd.backward([first, second])
    check_all([padded, first, second, s.grad], [np.zeros((3, 4)), s, s, [2, 2]])
    check(rows, np.zeros((0, 2)), "int32")
    assert eager[0] == eager[2] == []
    first[:] = 0
    check_all([second, s], [[1, 2]] * 2)


@pytest.mark.parametrize("make", [imperative, hybridized])
def test_nesting_of_lists_is_kept(make):
    def program(F, x, s):
        def body(data, states):
            return [data[0], (data[1][0] * 2, [])], [[states[0][0] + 1], states[1]]

        return F.contrib.foreach(body, [x, [x]], [[s], s])

    (same, (doubled, nothing)), ((counted,), kept) = make(program)(nd.ones((3, 2)), nd.zeros(2))
    check_all([same, doubled, counted, kept], [np.ones((3, 2)), np.full((3, 2), 2), [3, 3], [0, 0]])
    assert nothing == []


def test_an_executors_outputs_follow_the_mask():
    graph = 2 * sym.contrib.boolean_mask(sym.var("x"), sym.var("mask"))
    executor = graph.simple_bind(mx.cpu(), x=(3, 1))
    (output,) = executor.outputs
    assert output.shape == (0, 1)
    for mask, want in ([1, 0, 1], [2, 6]), ([0, 1, 0], [4]), ([0, 0, 0], []):
        executor.forward(True, x=nd.array([[1], [2], [3]]), mask=nd.array(mask))
        executor.backward()
        check_all([output[...], executor.grad_dict["x"][:, 0]], [np.reshape(want, (-1, 1)), 2 * np.array(mask)])


def test_a_mask_checks_its_destination():
    out = nd.zeros(2)
    check(nd.contrib.boolean_mask(nd.arange(3), nd.array([0, 1, 1]), out=out), [1, 2])
    with pytest.raises(mx.MXNetError, match=r"out has shape \(2,\), but needs shape \(1,\)"):
        nd.contrib.boolean_mask(nd.arange(3), nd.array([0, 1, 0]), out=out)


def test_sparse_weights_and_gradients_pass_through_a_body():
    def program(F, ids, table):
        look_up = lambda row, _: (F.Embedding(row, table, input_dim=9, output_dim=1, sparse_grad=True), [])  # noqa: E731
        return F.contrib.foreach(look_up, ids, [])[0]

    table = nd.ones((9, 1))
    table.attach_grad(stype="row_sparse")
    with autograd.record():
        hybridized(program)(nd.array([[1, 4], [4, 4]]), table).backward()
    check_all([table.grad.indices, table.grad.data], [[1, 4], [[1], [3]]])


def test_a_long_loop_is_freed_at_once():
    block = hybridized(lambda F, x, s: F.contrib.foreach(lambda row, h: ([], h * row), x, s)[1])
    x, s = leaf(np.ones((3000, 1))), leaf([2])
    gc.disable()
    try:
        with autograd.record():
            last = block(x, s)
        last.backward(retain_graph=True)
        check(x.grad, np.full((3000, 1), 2))
        tensor = weakref.ref(s.handle.tensor)
        del last, s
        assert tensor() is None
    finally:
        gc.enable()


def counting(F, x, func=lambda i: (None, [i + 1]), cond=lambda i: i.sum() < 9, limit=3):
    return F.contrib.while_loop(cond, func, [x], limit)


FAULTS = {
    "max_iterations must be given": lambda F, x: counting(F, x, limit=None),
    "at least one loop variable": lambda F, x: F.contrib.while_loop(None, None, [], 1),
    "has 1 states, but its step returned 2": lambda F, x: counting(F, x, lambda i: (None, [i, i])),
    "must return two things": lambda F, x: counting(F, x, lambda i: i),
    "may hold only": lambda F, x: counting(F, x, lambda i: (3, [i])),
    "a condition must have one element": lambda F, x: counting(F, x, cond=lambda i: i),
    r"output 0 is float32 \(2,\) in step 0, but float32 \(4,\) in step 1": (
        lambda F, x: counting(F, x, lambda i: (i, [i.tile(2)]))
    ),
    r"one length": lambda F, x: F.contrib.foreach(lambda rows, _: (rows, []), [x.tile(2), x], []),
}


@pytest.mark.parametrize("says", FAULTS)
@pytest.mark.parametrize("make", [imperative, hybridized])
def test_faults_are_named(says, make):
    with pytest.raises((ValueError, AssertionError), match=says):
        make(FAULTS[says])(nd.ones(2))


def test_faults_that_only_symbols_can_have():
    x = sym.var("x")
    with pytest.raises(AssertionError, match="must use all of its data"):
        sym.contrib.foreach(lambda row, _: (x, []), x, [])
    with pytest.raises(ValueError, match="does not use number 0"):
        counting(sym, x, lambda i: (None, [x]))
    with pytest.raises(ValueError, match="then_func has 1 outputs, but else_func has 2"):
        sym.contrib.cond(x, lambda: x, lambda: [x, x])
    with pytest.raises(ValueError, match="a condition must be a symbol"):
        sym.contrib.cond(True, lambda: x, lambda: x)
    assert mx.AttrScope.current.get(None) == {}


def test_an_executor_warns_of_surplus_head_gradients():
    executor = counting(sym, sym.var("x"))[1][0].simple_bind(mx.cpu(), x=(1,))
    with pytest.warns(UserWarning, match="1 outputs, but 2 head gradients"):
        executor.backward([nd.array([5]), nd.array([7])])
    check(executor.grad_dict["x"], [5])
