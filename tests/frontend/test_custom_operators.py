"""Operators written in Python."""

import gc
import traceback
import weakref

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, gluon, nd, sym
from mxnet.operator import CustomOp, CustomOpProp
from tests.helpers import check, leaf

X = np.array([[0, 2, 0], [0, 0, 0], [-1, 0, 3.0]])
HEAD = np.arange(9.0).reshape(3, 3) - 2


class Cube(CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0] * in_data[0] * in_data[0])

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        x = in_data[0].tostype("default")
        self.assign(in_grad[0], req[0], (3 * x * x * out_grad[0]).tostype(in_grad[0].stype))


def define(op=Cube, need_top_grad=True, **hooks):
    """Register an operator as "op". A hook that is no function is its own answer."""
    methods = {name: hook if callable(hook) else lambda *_, answer=hook: answer for name, hook in hooks.items()}
    defaults = {
        "__init__": lambda self: CustomOpProp.__init__(self, need_top_grad),
        "create_operator": lambda *_: op(),
    }
    mx.operator.register("op")(type("Prop", (CustomOpProp,), defaults | methods))


def apply(F, *inputs, **keywords):
    return F.Custom(*inputs, op_type="op", **keywords)


def on_the_tape(function, arrays, heads, req):
    for array in arrays:
        array.attach_grad(req)
        array.grad[:] = 1
    with autograd.record():
        outputs = function(*arrays)
    outputs = outputs if isinstance(outputs, list) else [outputs]
    autograd.backward(outputs, heads)
    return outputs, [array.grad for array in arrays]


def imperative(model, arrays, heads=None, req="write"):
    return on_the_tape(lambda *inputs: model(nd, *inputs), arrays, heads, req)


def hybridized(model, arrays, heads=None, req="write"):
    block = gluon.nn.HybridLambda(model)
    block.hybridize()
    return on_the_tape(block, arrays, heads, req)


def symbolic(model, arrays, heads=None, req="write"):
    named = {f"in{at}": array for at, array in enumerate(arrays)}
    grads = {name: nd.ones(a.shape, dtype=a.dtype).tostype(a.stype) for name, a in named.items()}
    graph = sym.load_json(model(sym, *map(sym.var, named)).tojson())
    executor = graph.bind(mx.cpu(), named, grads, req, named)
    executor.forward(is_train=True)
    executor.backward(heads)
    return executor.outputs, list(grads.values())


every_way = pytest.mark.parametrize("run", [imperative, hybridized, symbolic])


@every_way
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32"])
@pytest.mark.parametrize("req", ["write", "add"])
def test_values_and_gradients(run, dtype, req):
    define()
    (y,), (grad,) = run(apply, [nd.array(X, dtype=dtype)], [nd.array(HEAD, dtype=dtype)], req)
    check(y, X**3, dtype)
    check(grad, 3 * X**2 * HEAD + (req == "add"), dtype)


class SumAndProduct(CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0] + in_data[1])
        self.assign(out_data[1], req[1], in_data[0] * in_data[1])

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        assert [grad.dtype for grad in out_grad] == [in_data[0].dtype] * 2
        for at in 0, 1:
            self.assign(in_grad[at], req[at], out_grad[0] + out_grad[1] * in_data[1 - at])


def define_sum_and_product():
    define(
        SumAndProduct,
        list_arguments=["lhs", "rhs"],
        list_outputs=["sum", "product"],
        infer_shape=lambda _, shapes: ([shapes[0]] * 2, [shapes[0]] * 2),
        infer_type=lambda _, dtypes: ([dtypes[0]] * 2, [dtypes[0]] * 2),
    )


@every_way
def test_an_unused_output_gets_zeros_of_its_dtype(run):
    define_sum_and_product()
    arrays = [nd.array([2, 3], dtype="float64"), nd.array([5, 7], dtype="float64")]
    (y,), grads = run(lambda F, a, b: apply(F, a, b)[1], arrays)
    check(y, [10, 21], "float64")
    check(nd.stack(*grads), [[5, 7], [2, 3]])


@every_way
def test_inputs_by_name(run):
    class Subtract(CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            out_data[0][:] = in_data[0] - in_data[1]

    define(Subtract, list_arguments=["weight", "data"])
    (y,), grads = run(lambda F, a, b: apply(F, data=a, weight=b), [nd.array([1]), nd.array([5])])
    check(y, [4])
    check(nd.concat(*grads, dim=0), [0, 0])


def test_a_symbol_gets_its_names_shapes_and_dtypes_from_the_hooks():
    define_sum_and_product()
    graph = apply(sym, sym.var("x"), name="both")
    graph._set_attr(lr_mult="2")
    assert graph.list_arguments() == ["x", "both_rhs"]
    assert graph.list_outputs() == ["both_sum", "both_product"]
    assert graph.infer_shape(x=(2, 3)) == ([(2, 3)] * 2, [(2, 3)] * 2, [])
    assert graph.infer_shape_partial() == ([()] * 2, [()] * 2, [])
    assert graph.infer_type(x="float16") == ([np.float16] * 2, [np.float16] * 2, [])


@every_way
def test_auxiliary_state_is_updated_by_both_passes(run):
    class Counting(Cube):
        def forward(self, is_train, req, in_data, out_data, aux):
            aux[0][0] += is_train

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            aux[0][1] = aux[0][0] * 10

    define(Counting, list_auxiliary_states=["calls"], infer_shape=lambda _, shapes: (shapes, shapes, [(2,)]))
    calls = nd.zeros(2)
    for _ in range(2):
        run(apply, [nd.ones(3), calls])
    check(calls, [2, 20])
    assert apply(sym, sym.var("x"), name="c").list_auxiliary_states() == ["c_calls"]


@every_way
def test_backward_runs_on_the_object_that_ran_forward(run):
    class Square(CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            self.x = in_data[0]
            out_data[0][:] = self.x * self.x

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            in_grad[0][:] = 2 * self.x * out_grad[0]

    define(Square, declare_backward_dependency=lambda _, out_grad, in_data, out_data: out_grad)
    _, (grad,) = run(lambda F, x: apply(F, apply(F, x + 0) + 1) + 0, [nd.array([1, 2])])
    check(grad, [8, 40])
    _, (grad,) = run(lambda F, x: F.contrib.foreach(lambda row, _: (apply(F, row), []), x, [])[0], [nd.array([1, 2])])
    check(grad, [2, 4])


def test_an_executor_keeps_one_object_for_each_node_while_it_lives():
    made = []

    class Counter(CustomOp):
        calls = 0

        def forward(self, is_train, req, in_data, out_data, aux):
            made.append(weakref.ref(self))
            self.calls += 1
            out_data[0][:] = self.calls

    define(Counter)
    graph = apply(sym, sym.var("x")) + 10 * apply(sym, sym.var("x2"))
    for _ in range(2):
        executor = graph.simple_bind(mx.cpu(), x=(1,), x2=(1,))
        assert [executor.forward(training)[0].asscalar() for training in (True, False, True)] == [11, 22, 33]
    del executor
    gc.collect()
    assert [ref() for ref in made] == [None] * 12


@every_way
def test_a_loss_layer_needs_no_head_gradient(run):
    class Loss(CustomOp):
        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            in_grad[0][:] = in_data[0] - 1

    define(Loss, need_top_grad=False)
    _, (grad,) = run(lambda F, x: F.BlockGrad(apply(F, x)), [nd.array([3, 5])])
    check(grad, [2, 4])


@every_way
def test_reading_what_was_not_declared_is_an_error(run):
    define(declare_backward_dependency=lambda _, out_grad, in_data, out_data: out_grad)
    with pytest.raises(mx.MXNetError, match=r"in_data\[0\] was not kept"):
        run(apply, [nd.ones(2)])


def test_keywords_arrive_as_strings_and_no_input_is_needed():
    class Fill(CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            out_data[0][:] = 7

    seen = []
    shape = lambda prop, _: ([], [(prop.size,)])  # noqa: E731
    remember = lambda prop, size, flag: seen.append((size, flag)) or setattr(prop, "size", int(size))  # noqa: E731
    define(Fill, __init__=remember, list_arguments=[], infer_shape=shape)
    check(apply(nd, size=2, flag=True), [7, 7])
    check(apply(sym, size=3, flag=(1, 2)).eval()[0], [7, 7, 7])
    assert set(seen) == {("2", "True"), ("3", "(1, 2)")}


@pytest.mark.parametrize(("req", "want"), [("write", 5), ("inplace", 5), ("add", 6), ("null", 1)])
@pytest.mark.parametrize("source", [5, np.full(2, 5), nd.full(2, 5)], ids=["number", "numpy", "NDArray"])
def test_assign(req, want, source):
    target = nd.ones(2)
    CustomOp().assign(target, req, source)
    check(target, [want] * 2)


BACKWARD_HOOKS = {
    "five lists": lambda _, grads, inputs, outputs, results, state: (grads, inputs, outputs, inputs, state),
    "one list": lambda _, read: (read, [read[1]], []),
}


@every_way
@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
@pytest.mark.parametrize("form", BACKWARD_HOOKS)
@pytest.mark.filterwarnings("ignore::relight._core.types.errors.DenseFallback")
def test_storage_hooks_choose_what_the_operator_sees(run, stype, form):
    class Checking(Cube):
        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            assert [in_data[0].stype, out_data[0].stype, in_grad[0].stype] == [stype] * 3
            super().backward(req, out_grad, in_data, out_data, in_grad, aux)

    define(Checking, infer_storage_type=lambda _, s: (s, s, []), infer_storage_type_backward=BACKWARD_HOOKS[form])
    (y,), (grad,) = run(apply, [nd.array(X).tostype(stype)], [nd.array(HEAD)])
    assert (y.stype, grad.stype) == (stype, stype)
    check(y, X**3)
    check(grad, 3 * X**2 * HEAD)


@every_way
@pytest.mark.filterwarnings("ignore::relight._core.types.errors.DenseFallback")
def test_without_storage_hooks_everything_is_dense(run):
    class Checking(Cube):
        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            assert {array.stype for array in (*out_grad, *in_data, *out_data, *in_grad)} == {"default"}
            super().backward(req, out_grad, in_data, out_data, in_grad, aux)

    define(Checking)
    (y,), (grad,) = run(apply, [nd.array(X).tostype("csr")], [nd.array(HEAD).tostype("row_sparse")])
    assert y.stype == "default"
    check(grad, 3 * X**2 * HEAD)


@every_way
@pytest.mark.parametrize(
    ("hook", "answer", "says"),
    [
        ("infer_shape", ([(2,)], [(2,), (2,)], []), "returned 2 entries for the outputs, but there are 1"),
        ("infer_shape", ([(2,)], [2], []), "each entry must be a shape"),
        ("infer_shape", None, "must return 3 lists"),
        ("infer_type", ([], ["float32"], []), "returned 0 entries for the arguments"),
        ("infer_storage_type", (["default"], ["dense"], []), "a storage type is one of"),
        ("infer_storage_type_backward", (["default"],) * 5, "returned 1 entries for the auxiliary states"),
        ("declare_backward_dependency", [9], "the numbers that it is given"),
        ("list_outputs", "output", "must return a list of strings"),
        ("create_operator", None, "must return a CustomOp"),
    ],
)
def test_a_wrong_answer_names_the_hook(run, hook, answer, says):
    define(**{hook: answer})
    with pytest.raises(mx.MXNetError, match=rf"Prop\.{hook} .*{says}"):
        run(apply, [nd.ones(2)])


@every_way
@pytest.mark.parametrize("method", ["forward", "backward"])
def test_an_exception_reaches_the_caller_with_its_traceback(run, method):
    def faulty(*args, **kwargs):
        raise KeyError("lost")

    define(type("Broken", (Cube,), {method: faulty}))
    with pytest.raises(mx.MXNetError, match=f"Broken.{method} raised KeyError: 'lost'") as raised:
        run(apply, [nd.ones(2)])
    assert "in faulty" in "".join(traceback.format_exception(raised.value))
    assert not autograd.is_recording()


@pytest.mark.parametrize("F", [nd, sym])
def test_bad_calls(F):
    define()
    x = nd.ones(2) if F is nd else sym.var("x")
    with pytest.raises(mx.MXNetError, match="no operator is registered as 'other'"):
        F.Custom(x, op_type="other")
    with pytest.raises(mx.MXNetError, match="op_type must be given"):
        F.Custom(x)
    with pytest.raises(mx.MXNetError, match=r"takes 1 inputs \(data\), but got 2"):
        apply(F, x, x)
    with pytest.raises((mx.MXNetError, TypeError), match="no free input named label"):
        apply(F, x, label=x)


def test_an_operator_can_use_autograd_inside():
    class Sine(CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            self.x = in_data[0]
            self.x.attach_grad()
            with autograd.record():
                self.y = self.x.sin()
            self.assign(out_data[0], req[0], self.y)

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.y.backward(out_grad[0])
            self.assign(in_grad[0], req[0], self.x.grad)

    define(Sine)
    check(imperative(apply, [nd.array(X)], [nd.array(HEAD)])[1][0], np.cos(X) * HEAD)


def test_a_second_derivative_is_refused():
    define()
    x = leaf([1, 2])
    with autograd.record():
        (slope,) = autograd.grad(apply(nd, x) * x, [x], create_graph=True)
    with pytest.raises(mx.MXNetError, match="cannot be differentiated"):
        slope.backward()


def test_built_in_operators_are_described():
    assert {"Custom", "relu"} <= set(mx.operator.get_all_registered_operators())
    described = mx.operator.get_operator_arguments("Activation")
    assert (described.narg, described.names) == (2, ["data", "act_type"])
    assert described.types[1].startswith("{'relu', 'sigmoid'")


class Doubling(CustomOp):
    """Doubles its argument in the forward pass, and adds one to it in the backward pass."""

    def forward(self, is_train, req, in_data, out_data, aux):
        in_data[0] *= 2
        self.assign(out_data[0], req[0], in_data[0])

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], in_data[0])
        in_data[0] += 1


@every_way
def test_a_write_to_an_argument_reaches_the_callers_array(run):
    define(Doubling)
    x = nd.array(X)
    view = x[0]
    for before in X, 2 * X + 1:
        (y,), (grad,) = run(apply, [x])
        check(y, 2 * before)
        check(grad, 2 * before)
        check(x, 2 * before + 1)
        check(view, 2 * before[0] + 1)


@every_way
def test_a_write_to_a_computed_argument_spoils_no_other_gradient(run):
    define(Doubling)
    x = nd.array(X)
    _, (grad,) = run(lambda F, x: apply(F, F.exp(x)), [x])
    check(grad, 2 * np.exp(X) ** 2)
    check(x, X)


def test_a_layer_sees_a_weight_that_an_operator_has_written():
    define(Doubling)
    dense = gluon.nn.Dense(40, in_units=40, use_bias=False)
    dense.initialize("ones")
    dense.hybridize()
    check(dense(nd.ones((4, 40))), np.full((4, 40), 40))
    apply(nd, dense.weight.data())
    check(dense(nd.ones((4, 40))), np.full((4, 40), 80))
