import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, nd
from tests.helpers import check, grad_of, leaf


def test_backward_overwrites_one_buffer_and_needs_no_scalar():
    x = leaf([1, 2])
    buffer = x.grad
    for _ in range(2):
        with autograd.record():
            y = x * x
        y.backward()
    check(buffer, [2, 4])


@pytest.mark.parametrize("dtype", ["float16", "float64", "int32", "int64"])
@pytest.mark.parametrize("uses", [1, 2, 5])
def test_grad_req_add(uses, dtype):
    check(
        grad_of(lambda x: sum(x * 3 for _ in range(uses)), [1], dtype=dtype, grad_req="add", passes=2),
        [6 * uses],
        dtype,
    )


def test_grad_req_null_leaves_the_buffer_alone_and_then_forgets_it():
    frozen, x = leaf([2], grad_req="null"), leaf([3])
    buffer = frozen.grad
    with autograd.record():
        (frozen * x).backward()
    assert frozen.grad is None
    check(buffer, [0])
    check(x.grad, [2])


def test_a_gradient_that_is_stopped_is_zero_and_one_that_is_not_reached_is_stale():
    stopped, unreached = leaf([1]), leaf([1])
    stopped.grad[:] = unreached.grad[:] = 9
    with autograd.record():
        (nd.stop_gradient(stopped) + unreached.detach()).backward()
    assert (stopped.grad.asscalar(), stopped._fresh_grad) == (0, True)
    assert (unreached.grad.asscalar(), unreached._fresh_grad) == (9, False)


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8"])
def test_an_unused_output_gets_zeros_of_its_own_dtype(dtype):
    check(grad_of(lambda x: nd.split(x, 3, axis=1)[1] * 4, np.ones((2, 3)), dtype=dtype), [[0, 4, 0]] * 2, dtype)


def test_many_half_precision_gradients_add_up():
    check(grad_of(lambda x: nd.add_n(*[x] * 2500), [1], dtype="float16"), [2500], "float16")


def test_gradients_cross_casts_and_contexts():
    check(grad_of(lambda x: x.astype("float16").copyto(mx.cpu(1)) * 2, [1, 2], grad_req="add", passes=3), [6, 6])


def test_powers_at_a_zero_base():
    check(grad_of(lambda x: x**0, [0, 2]), [0, 0])
    check(grad_of(lambda x: x ** nd.zeros(2), [0, 2]), [0, 0])
    check(grad_of(lambda y: nd.array([0, 1]) ** y, [2, 2]), [0, 0])


def test_recording_and_training_are_separate_switches():
    def switches():
        return autograd.is_recording(), autograd.is_training()

    with autograd.record():
        assert switches() == (True, True)
        with autograd.pause():
            assert switches() == (False, False)
        with autograd.predict_mode():
            assert switches() == (True, False)
    with autograd.train_mode():
        assert switches() == (False, True)
    assert switches() == (False, False)


def test_backward_reads_values_as_they_are_now():
    x, w = leaf([1, 1]), leaf([2, 3])
    with autograd.record():
        y = x * w
    w[:] = nd.array([20, 30])
    y.backward()
    check(x.grad, [20, 30])


def test_recorded_arrays_cannot_be_written_until_their_graph_is_freed():
    x, mask = leaf([1, 2]), nd.ones(2)
    with autograd.record():
        y = x * mask
        for array in x, mask, y:
            with pytest.raises(mx.MXNetError, match="in place"):
                array += 1
        y.backward()
        mask += 1


def test_what_is_computed_from_constants_stays_writable():
    def scaled(x):
        factor = nd.ones(2) * 2
        factor += 1
        factor[0] = 5
        return x * factor

    check(grad_of(scaled, [1, 1]), [5, 3])


def test_a_fresh_array_can_be_updated_in_place_once():
    def scaled(x):
        total = nd.array([3, 4])
        total *= x
        return total

    check(grad_of(scaled, [5, 6]), [3, 4])


def test_a_second_pass_needs_retain_graph():
    x = leaf([3])
    with autograd.record():
        shared = x * x
        first, second = shared + 1, shared * 2
    first.backward(retain_graph=True)
    first.backward()
    check(x.grad, [6])
    for head in first, second:
        with pytest.raises(mx.MXNetError, match="retain_graph"):
            head.backward()


def test_third_derivative():
    x = leaf([0.3], "float64")
    with autograd.record():
        y = nd.tanh(x)
        for _ in range(3):
            (y,) = autograd.grad(y, x, create_graph=True)
    t = np.tanh(0.3)
    check(y, [-2 * (1 - t * t) * (1 - 3 * t * t)], tol=1e-12)
    check(x.grad, [0])


def test_a_gradient_penalty_through_a_convolution():
    x, w = leaf(np.ones((1, 1, 3))), leaf([[[2, 5]]])
    with autograd.record():
        (slope,) = autograd.grad(nd.Convolution(x, w, kernel=(2,), num_filter=1, no_bias=True), x, create_graph=True)
        penalty = (slope * slope).sum()
    penalty.backward()
    check(w.grad, [[[18, 24]]])


class SumAndProduct(autograd.Function):
    def forward(self, a, b):
        self.save_for_backward(a, b)
        return a + b, a * b

    def backward(self, of_sum, of_product):
        a, b = self.saved_tensors
        of_sum += of_product * 0  # A function may change what it is given.
        return of_sum + of_product * b, of_sum + of_product * a


def test_a_function_with_an_unused_output():
    a, b = leaf([2], "float64"), leaf([5], "float64")
    function = SumAndProduct()
    with autograd.record():
        _, product = function(a, b)
    product.backward()
    check(a.grad, [5], "float64")
    check(b.grad, [2], "float64")
    with pytest.raises(AssertionError, match="only once"):
        function(a, b)


def test_a_function_may_return_its_input():
    class Reversal(autograd.Function):
        def forward(self, x):
            return x

        def backward(self, grad):
            return -grad

    check(grad_of(lambda x: Reversal()(x) + 3 * x, [1]), [2])


def test_a_function_must_return_a_gradient_for_each_input():
    class Forgetful(SumAndProduct):
        def backward(self, of_sum, of_product):
            return of_sum

    with pytest.raises(mx.MXNetError, match="returned 1 gradients, but forward took 2"):
        grad_of(lambda x: Forgetful()(x, x)[0], [1])


def test_mistakes_get_an_error_that_names_the_cause():
    x, plain = leaf([1, 2, 3]), nd.ones(3)
    with pytest.raises(mx.MXNetError, match="no recorded history"):
        (x * 2).backward()
    with pytest.raises(mx.MXNetError, match="head gradient has shape"):
        grad_of(lambda x: x * 2, [1, 2, 3], head=[1, 1])
    with pytest.raises(mx.MXNetError, match="grad_req must be"):
        x.attach_grad("sum")
    with autograd.record():
        with pytest.raises(mx.MXNetError, match="attach_grad"):
            (plain * 2).backward()
        with pytest.raises(mx.MXNetError, match="attach_grad"):
            autograd.grad(x * plain, plain)
        with pytest.raises(mx.MXNetError, match="not computed from variable 0"):
            autograd.grad(x * 2, leaf([1]))


def test_ten_thousand_steps_need_no_recursion():
    def chain(x):
        for _ in range(10_000):
            x = x + 1
        return x

    check(grad_of(chain, [0, 0], head=[2, 3]), [2, 3])
    with autograd.record():
        chain(leaf([0]))  # Dropped without a backward pass.


@pytest.mark.parametrize("differentiate", [False, True])
def test_kept_values_are_freed_without_the_cycle_collector(differentiate):
    x = leaf([1])
    gc.disable()
    try:
        with autograd.record():
            hidden = x.exp()
            loss = hidden * hidden
        tensor = weakref.ref(hidden.handle.tensor)
        del hidden
        assert tensor() is not None
        if differentiate:
            loss.backward()
        else:
            del loss
        assert tensor() is None
    finally:
        gc.enable()


def test_threads_record_on_their_own():
    def work(scale):
        assert not autograd.is_recording()
        assert mx.current_context() == mx.cpu()
        return [grad_of(lambda x: x * x * scale, [n]).asscalar() for n in range(30)]

    with autograd.record(), mx.cpu(1), ThreadPoolExecutor(4) as pool:
        check(list(pool.map(work, range(4))), 2 * np.outer(range(4), range(30)))


def test_a_constant_gradient_has_a_gradient_of_zero():
    x = leaf([1, 2])
    x.grad[:] = 9
    with autograd.record():
        (slope,) = autograd.grad(3 * x, x, create_graph=True)
    slope.backward()
    check(x.grad, [0, 0])


def test_the_tape_as_a_symbol():
    x, other = leaf([[1, 2]]), leaf([[3, 4]], grad_req="null")
    with autograd.record():
        y = nd.concat(x * x, other.exp(), dim=0).sum(axis=1)
    graph = mx.sym.load_json(autograd.get_symbol(y).tojson())
    check(graph.bind(mx.cpu(), [x, other]).forward()[0], y)


def test_a_large_gradient_takes_nothing_from_those_who_hold_it_or_its_buffer():
    first, second, head = leaf(np.zeros((200, 200))), leaf(np.zeros((200, 200))), nd.ones((200, 200))

    def step(scale):
        with autograd.record():
            total = (first + second) * scale if scale != 1 else first + second
        total.backward(head)

    step(1)  # The head itself reaches both variables.
    first.grad[:] = 7
    check(head, np.ones((200, 200)))
    held = second.grad
    step(2)  # One new array reaches both.
    second.grad[0, 0] = 7
    check(first.grad, np.full((200, 200), 2))
    assert held[0, 0] == 7
    row = second.grad[5]
    address = first.grad.handle.tensor.data_ptr()
    step(3)
    check(row, np.full(200, 3))
    with autograd.record():
        alone = first * 4
    alone.backward()
    assert first.grad.handle.tensor.data_ptr() != address  # So the rest of this test was not all copies.
    check(first.grad, np.full((200, 200), 4))


def test_a_relu_that_is_off_stops_even_an_infinite_gradient():
    check(grad_of(lambda x: x.relu().sqrt(), [-1, 4]), [0, 0.25])


@pytest.mark.parametrize("terms", [[2048, 1], [2048, 1, 1], [60000, 60000, -60000]])
def test_gradients_in_half_precision_are_rounded_once(terms):
    gradient = grad_of(lambda x: nd.add_n(*[x * term for term in terms[::-1]]), [0], dtype="float16")
    check(gradient, [np.float16(sum(terms))], tol=0)


@pytest.mark.parametrize("way", ["method", "function", "grad", "executor"])
def test_a_head_gradient_that_is_too_large_is_read_in_part(way):
    x, head = leaf([1, 2]), nd.array([[1, 2, 3], [4, 5, 6]])
    executor = (mx.sym.var("x") ** 2).bind(mx.cpu(), [x], [x.grad])
    executor.forward(is_train=True)
    with autograd.record():
        y = x * x
    calls = {
        "method": lambda: y.backward(head),
        "function": lambda: autograd.backward([y], [head]),
        "grad": lambda: autograd.grad(y, x, head)[0].copyto(x.grad),
        "executor": lambda: executor.backward(head),
    }
    with pytest.warns(UserWarning, match="Only its first 2 elements"):
        calls[way]()
    check(x.grad, [2, 8])


def test_an_executor_takes_any_head_gradient_for_a_loss_layer():
    x, data = leaf([1, 2]), mx.sym.var("x")
    executor = mx.sym.Group([mx.sym.MakeLoss(data * 3), data * 2]).bind(mx.cpu(), [x], [x.grad])
    executor.forward(is_train=True)
    executor.backward([nd.zeros(1), nd.array([1, 10])])
    check(x.grad, [5, 23])


@pytest.mark.parametrize("grad_req", ["write", "null"])
def test_the_history_of_a_hybridized_block_is_a_symbol(grad_req):
    block = mx.gluon.nn.HybridLambda(lambda F, a, b: [F.tanh(b) - a, a])
    block.hybridize()
    x, other = nd.array([1, 2]), nd.array([0.5, -1])
    x.attach_grad(grad_req)
    with autograd.record():
        y = block(*block(x * 2, other))[0] + 1
    graph = mx.sym.load_json(autograd.get_symbol(y).tojson())
    names = graph.get_internals().list_outputs()
    assert len(set(names)) == len(names)
    check(graph.bind(mx.cpu(), [x, other]).forward()[0], y)
