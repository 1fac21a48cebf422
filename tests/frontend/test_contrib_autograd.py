"""The first autograd API, and histories as symbols."""

import threading

import pytest

import mxnet as mx
from mxnet import autograd, nd
from mxnet.contrib import autograd as early
from tests.helpers import check, leaf


def switches():
    return autograd.is_recording(), autograd.is_training()


def test_sections_set_both_switches():
    with early.train_section():
        assert switches() == (True, True)
        with early.test_section():
            assert switches() == (False, False)
        assert early.set_is_training(False) is True
        assert switches() == (False, False)
    assert switches() == (False, False)


def test_backward_can_be_repeated_with_head_gradients():
    x, grad = nd.array([1, 2]), nd.zeros(2)
    early.mark_variables([x], [grad])
    with early.train_section():
        y = x * x
    early.backward([y], [nd.array([1, 10])], retain_graph=True)
    check(grad, [2, 40])
    early.compute_gradient([y])
    check(grad, [2, 4])


def test_functions_that_return_gradients():
    a, b = nd.array([2]), nd.array([5])
    grads, loss = early.grad_and_loss(lambda a, b: a * a * b)(a, b)
    check(nd.concat(*grads, loss, dim=0), [20, 4, 20])
    check(early.grad(lambda power, b: b**power, argnum=1)(3, b)[0], [75])
    check(nd.concat(*early.grad(lambda a, b: a * b)(a, a), dim=0), [4, 4])
    with pytest.raises(AssertionError, match="only NDArrays"):
        early.grad(lambda power, b: b**power)(3, b)


def test_constants_in_a_history_become_variables_that_are_told_apart_by_name():
    x, scale = leaf([1, 2]), nd.array([3, 4])
    with autograd.record():
        doubled = scale * 2
        y = x * doubled + doubled
    graph = autograd.get_symbol(y)
    variable, constant = graph.list_arguments()
    assert (variable[:3], constant[:4]) == ("var", "null")
    check(graph.eval(**{variable: x, constant: doubled})[0], y)
    with pytest.raises(mx.MXNetError, match="no recorded history"):
        autograd.get_symbol(scale * 3)


@pytest.mark.parametrize(
    ("owner", "name", "make", "effect"),
    [
        (mx.name.NameManager, "current", lambda: mx.name.Prefix("p_"), lambda: (-mx.sym.var("x")).name[:2] == "p_"),
        (mx.AttrScope, "current", lambda: mx.AttrScope(group="g"), lambda: mx.sym.var("x").attr("group") == "g"),
        (mx.Context, "default_ctx", lambda: mx.cpu(3), lambda: nd.ones(1).context == mx.cpu(3)),
    ],
)
def test_the_innermost_scope_can_be_read_and_set_for_one_thread(owner, name, make, effect):
    with make() as scope:
        assert getattr(owner, name) is scope
    seen = []
    thread = threading.Thread(target=lambda: seen.extend([setattr(owner, name, make()), effect()]))
    thread.start()
    thread.join()
    assert seen == [None, True]
    assert not effect()
