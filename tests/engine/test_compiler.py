"""Compiled graphs give what the same calls give one by one, whatever the passes did to them."""

import gc
import weakref

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, nd, sym
from relight._compiler.passes.simplify import merge_duplicates
from relight._compiler.passes.specialize import specialize
from relight._compiler.pipeline import Stage, run_passes
from relight._compiler.runtime import compiled
from relight._compiler.runtime.memory import MemoryPlan
from relight._core.state.modes import Mode, switched
from relight._core.types.devices import CPU
from relight._core.types.dtypes import float32
from relight._core.types.specs import Spec
from tests.helpers import check, leaf, random_array


def typed(graph, mode=None, **shapes):
    arguments, _, states = graph.infer_shape(**shapes)
    by_name = dict(zip(graph.list_arguments() + graph.list_auxiliary_states(), arguments + states, strict=True))
    return specialize(
        graph.handle, [Spec(by_name[name], float32) for name in graph.list_inputs()], CPU, mode or Mode()
    )[0]


def operators(graph):
    return [node.call.op.name for node in graph.nodes if node.call]


def residual_unit():
    x = sym.var("x")
    layer = sym.Convolution(x, kernel=(3, 3), pad=(1, 1), num_filter=4, name="conv")
    return layer, sym.relu(sym.BatchNorm(layer, fix_gamma=False, name="bn") + x)


def fused(graph, training=False):
    mode = Mode(training=training, joining=False)
    return operators(run_passes(typed(graph, mode, x=(1, 4, 6, 6)), Stage.INFERENCE, mode))


def test_a_residual_unit_becomes_one_call(library):
    assert fused(residual_unit()[1]) == ["_prepare_layer", "_prepared_layer"]


def test_a_residual_is_absorbed_under_its_numpy_name_too(library):
    graph = sym.relu(sym._internal._npi_add(residual_unit()[0], sym.var("residual", shape=(1, 4, 6, 6))))
    assert fused(graph) == ["_prepare_layer", "_prepared_layer"]


def test_no_norm_is_folded_past_a_value_that_is_read_twice_or_in_training(library):
    unfolded = ["_prepare_layer", "_prepared_layer", "BatchNorm"]
    assert fused(residual_unit()[1], training=True) == unfolded
    assert fused(sym.Group(residual_unit())) == ["_prepare_layer", "_prepared_layer", "_prepare_norm", "_fused"]


def test_nothing_is_absorbed_past_a_value_that_is_read_twice(library):
    layer = residual_unit()[0]
    assert fused(sym.Group([layer, layer.relu()])) == ["_prepare_layer", "_prepared_layer", "relu"]


def test_repeated_expressions_merge_but_random_draws_do_not():
    x = sym.var("x")
    graph = sym.Group([x.exp(), x.exp(), sym.Dropout(x), sym.Dropout(x)])
    assert operators(merge_duplicates(typed(graph, Mode(training=True), x=(2,)))) == ["exp", "Dropout", "Dropout"]


def test_a_chain_runs_in_one_buffer_but_never_in_its_input():
    graph = typed(sym.var("x").exp().sin().relu() * 2, x=(3,))
    memory = MemoryPlan(graph)
    assert [memory.reusable_input(node) is not None for node in graph.nodes[1:]] == [False, True, True, True]


def test_outputs_share_memory_with_nothing():
    x = sym.var("x")
    y, data = x + 1, nd.zeros((2, 2))
    outputs = nd.CachedOp(sym.Group([x, x.reshape(-1), y, y, y.reshape(-1)]))(data)
    for mark, output in enumerate(outputs, 1):
        output[:] = mark
    assert [array.sum().asscalar() for array in (data, *outputs)] == [0, 4, 8, 12, 16, 20]


def sgd_step(array):
    nd.multi_sgd_update(array, nd.ones_like(array), lrs=[-0.5], wds=[0], out=[array])


def through_a_gradient_buffer(array):
    variable = nd.zeros_like(array)
    autograd.mark_variables(variable, array, "add")
    with autograd.record():
        doubled = variable * 2
    doubled.backward()


WRITES = {
    "assignment": lambda array: array.__setitem__(slice(None), 0.5),
    "one element": lambda array: array.__setitem__((0,) * array.ndim, 3),
    "an index list": lambda array: array.__setitem__([1, 2], 3),
    "in-place arithmetic": lambda array: array.__imul__(3),
    "out=": lambda array: nd.exp(array, out=array),
    "copyto": lambda array: nd.ones_like(array).copyto(array),
    "a view": lambda array: array.reshape(-1)[1:].__iadd__(1),
    "a detached view": lambda array: array.detach().__iadd__(1),
    "the native optimizer": sgd_step,
    "a gradient buffer": through_a_gradient_buffer,
    "DLPack": lambda array: nd.from_dlpack(array.to_dlpack_for_write()).__iadd__(1),
}


def bound_unit():
    graph = residual_unit()[1]
    executor = graph.simple_bind(mx.cpu(), x=(2, 4, 6, 6))
    arrays = executor.arg_dict | executor.aux_dict
    for array in arrays.values():
        array[:] = np.random.uniform(0.5, 1, array.shape)

    def check_prediction():
        output = executor.forward()[0].copy()
        with switched(tuned=False):
            check(output, executor.forward()[0], tol=1e-4)

    check_prediction()
    return executor, arrays, check_prediction


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("name", ["conv_weight", "conv_bias", "bn_gamma", "bn_moving_var"])
def test_prepared_weights_notice_every_write(write, name):
    _, arrays, check_prediction = bound_unit()
    WRITES[write](arrays[name])
    check_prediction()


def test_prepared_weights_notice_running_statistics():
    executor, _, check_prediction = bound_unit()
    executor.forward(is_train=True)
    check_prediction()


def test_memory_that_was_handed_out_is_never_cached():
    _, arrays, check_prediction = bound_unit()
    outside = nd.from_dlpack(arrays["conv_weight"].to_dlpack_for_read())
    for _ in range(2):
        outside += 1
        check_prediction()


def test_two_views_of_one_array_are_different_weights():
    function, weights = nd.CachedOp(sym.FullyConnected(num_hidden=1, no_bias=True)), nd.array([[[1]], [[2]]])
    assert [function(nd.ones((1, 1)), weights[at]).asscalar() for at in (0, 1)] == [1, 2]


def test_every_shape_shares_one_copy_of_the_weights_and_old_shapes_are_forgotten():
    function, weight = nd.CachedOp(sym.FullyConnected(num_hidden=2, no_bias=True)), random_array(2, 3)
    for rows in range(1, compiled._MAX_VARIANTS + 10):
        x = random_array(rows, 3)
        check(function(x, weight), nd.dot(x, weight.T), tol=1e-4)
    assert function._compiled._variants.cache_info().currsize == compiled._MAX_VARIANTS
    assert len(function._compiled._weights._made) == 1


def test_an_unused_output_cannot_spoil_a_gradient():
    x, data = sym.var("x"), leaf([0, 4])
    with autograd.record():
        doubled, _ = nd.CachedOp(sym.Group([x * 2, x.sqrt()]))(data)  # The root's slope at 0 is infinite.
    doubled.backward()
    check(data.grad, [2, 2])


def test_a_second_derivative_updates_state_only_once():
    x, mean = leaf([[1], [3]]), nd.zeros(1)
    with autograd.record():
        y = nd.CachedOp(sym.BatchNorm())(x, nd.ones(1), nd.zeros(1), mean, nd.ones(1))
        (slope,) = autograd.grad(y**3, x, create_graph=True)
    slope.backward()
    check(mean, [0.2])


def test_a_fault_in_a_kernel_names_its_node():
    graph = sym.elemwise_div(sym.var("a"), sym.var("b"), name="ratio")
    with pytest.raises(mx.MXNetError, match=r"elemwise_div \(node 'ratio'\)"):
        nd.CachedOp(graph)(nd.ones(1, dtype="int32"), nd.zeros(1, dtype="int32"))


def test_what_was_kept_is_freed_without_the_cycle_collector():
    function, x = nd.CachedOp(sym.var("x").exp()), leaf([1])
    gc.disable()
    try:
        with autograd.record():
            y = function(x)
        tensor = weakref.ref(y.handle.tensor)
        del y
        assert tensor() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("array", [leaf, nd.array])
def test_a_shared_batch_norm_sees_its_batches_in_the_written_order(array):
    parameters = [sym.var(name) for name in ("gamma", "beta", "mean", "variance")]
    first, second = (sym.BatchNorm(sym.var(name), *parameters, momentum=0.5) for name in "ab")
    function = nd.CachedOp(first.tanh() + sym.Convolution(second, kernel=(1, 1), num_filter=4, no_bias=True))
    ones, mean = nd.ones((2, 4, 3, 3)), nd.zeros(4)
    with autograd.record():
        function(ones, array([1] * 4), nd.zeros(4), mean, nd.ones(4), ones * 9, nd.ones((4, 4, 1, 1)))
    check(mean, [1 / 4 + 9 / 2] * 4)


@pytest.mark.parametrize("scope", [autograd.record, autograd.train_mode])
def test_fusion_does_not_change_what_a_seed_draws(scope):
    x = sym.var("x")
    layer = sym.Convolution(sym.Dropout(x), kernel=(1, 1), num_filter=4, no_bias=True)
    function, inputs = nd.CachedOp(sym.Dropout(x) + layer), [random_array(2, 4, 3, 3), random_array(4, 4, 1, 1)]
    inputs[0].attach_grad()
    results = []
    for tuned in True, False:
        mx.random.seed(1)
        with switched(tuned=tuned), scope():
            results.append(function(*inputs))
    check(*results, tol=1e-4)


def test_an_executor_takes_its_own_gradient_buffer_as_a_head_gradient():
    executor = (sym.var("a") * 2 + sym.var("b")).simple_bind(mx.cpu(), a=(1,), b=(1,))
    executor.forward(is_train=True)
    executor.grad_dict["a"][:] = 1
    executor.backward(executor.grad_dict["a"])
    assert [grad.asscalar() for grad in executor.grad_arrays] == [2, 1]
