"""Arrays on GPUs: where they are made, how they move, and what is refused."""

import copy
import multiprocessing
import pickle
from unittest import mock

import numpy as np
import pytest
import torch

import mxnet as mx
from mxnet import autograd, nd, sym
from relight._core.ops.operator import Op
from relight._core.runtime import process
from relight._core.types import devices
from tests.devices.launches import AtenCalls
from tests.helpers import check, leaf, random_array


def on_gpu(array):
    tensor = array.handle.tensor
    return array.context.device_type == "gpu" and (tensor if array.stype == "default" else tensor.values).is_cuda


def test_a_kernel_that_makes_a_stray_cpu_tensor_fails():
    careless = Op("careless", lambda data: data + torch.ones(data.shape), registered=False)
    careful = Op("careful", lambda data: data + torch.ones(data.shape, device=data.device), registered=False)
    check(nd.NDArray(careless(nd.ones(2).handle)), [2, 2])
    check(nd.NDArray(careful(nd.ones(2, mx.gpu()).handle)), [2, 2])
    with pytest.raises(mx.MXNetError, match=r"careless: .*device"):
        careless(nd.ones(2, mx.gpu()).handle)


def test_a_gpu_that_is_absent_is_named():
    absent = mx.gpu(mx.context.num_gpus())
    for make in lambda: nd.ones(2, absent), lambda: nd.array([1], absent), lambda: nd.ones(2).copyto(absent):
        with pytest.raises(mx.MXNetError, match=r"gpu\(\d+\) does not exist: .* sees \d+ GPUs"):
            make()


def test_a_gpu_reports_its_memory():
    free, total = mx.context.gpu_memory_info(0)
    assert 0 < free <= total and mx.test_utils.list_gpus() == range(mx.context.num_gpus())
    assert mx.runtime.Features().is_enabled("CUDA")


def test_mixing_devices_is_refused_with_both_names():
    here, there = nd.ones((2, 2)), nd.ones((2, 2), mx.gpu())
    with pytest.raises(mx.MXNetError, match=r"rhs is on cpu\(0\), but the call runs on gpu\(0\)"):
        there + here
    with pytest.raises(mx.MXNetError, match=r"is on gpu\(0\), but the call runs on cpu\(0\)"):
        nd.concat(here, here, there)
    with pytest.raises(mx.MXNetError, match=r"b is on cpu\(0\), but the first input is on gpu\(0\)"):
        nd.CachedOp(sym.var("a") * sym.var("b"))(there, here)
    with pytest.raises(mx.MXNetError, match=r"a is on cpu\(0\), but the whole graph runs on gpu\(0\)"):
        sym.var("a").exp().bind(mx.gpu(), [here])
    net = mx.gluon.nn.Dense(1, in_units=2)
    net.initialize()
    with pytest.raises(RuntimeError, match=r"gpu\(0\)"):
        net(there)


def test_copies_cross_devices(gpus):
    values = np.arange(6).reshape(2, 3)
    for stype in "default", "csr", "row_sparse":
        array = nd.array(values).tostype(stype)
        for context in *gpus, mx.cpu_pinned(), mx.gpu(), mx.cpu():
            array = array.as_in_context(context)
            assert (array.context, array.stype, on_gpu(array)) == (context, stype, context in gpus)
            check(array, values)
            for other in nd.zeros((2, 3), gpus[1], "float16", stype=stype), nd.zeros((2, 3), stype=stype):
                check(array.copyto(other), values)
                assert on_gpu(other) == (other.context in gpus)


def test_values_and_keys_may_come_from_anywhere():
    array = nd.zeros((3, 2), mx.gpu())
    array[0], array[1:2], array[[2], [1]] = np.array([1, 2]), nd.array([[3, 4]]), nd.array([6])
    array[nd.array([2]), 0] = 5
    check(array, [[1, 2], [3, 4], [5, 6]])
    for key in [2, 0], np.array([2, 0]), nd.array([2, 0]), nd.array([2, 0], mx.gpu()):
        assert on_gpu(array[key])
        check(array[key], [[5, 6], [1, 2]])
    numbers = mx.np.arange(4, ctx=mx.gpu())
    numbers[numbers > 1] = 9
    check(numbers[np.array([True, False, True, False])], [0, 9])
    check(mx.np.where(numbers > 1, numbers, 0) + mx.np.ones_like(numbers), [1, 1, 10, 10])


def test_gradients_flow_back_across_copies(gpus):
    x = leaf([1, 2])
    with autograd.record():
        first = x.as_in_context(gpus[0]) * 3
        y = first.as_in_context(gpus[1]).square() + x.copyto(nd.zeros(2, gpus[1]))
    y.backward(nd.array([1, 10]))
    assert x.grad.context == mx.cpu()
    check(x.grad, [19, 370])


def test_pinned_arrays_are_pinned():
    nd.ones(1, mx.gpu())  # Until CUDA has started, nothing is.
    pinned = mx.cpu_pinned()
    (batch,) = mx.gluon.data.DataLoader([np.ones(2, "float32")], 1, pin_memory=True)
    for array in nd.array([1], pinned), nd.empty(2, pinned), nd.zeros(2, pinned), nd.ones(2).copyto(pinned), batch:
        assert array.context == pinned and array.handle.tensor.is_pinned()


def test_saved_arrays_come_back_to_their_gpu_or_else_to_the_cpu(tmp_path):
    arrays = [random_array(2, 3).tostype(stype).copyto(mx.gpu()) for stype in ("default", "csr", "row_sparse")]
    nd.save(str(tmp_path / "arrays"), arrays)
    for loaded in nd.load(str(tmp_path / "arrays")), pickle.loads(pickle.dumps(arrays)), copy.deepcopy(arrays):
        for got, want in zip(loaded, arrays, strict=True):
            assert on_gpu(got) and got.stype == want.stype
            check(got, want)
    with mock.patch.object(torch.cuda, "device_count", lambda: 0):
        assert {array.context for array in nd.load(str(tmp_path / "arrays"))} == {mx.cpu()}


def test_each_gpu_has_a_random_stream_of_its_own(gpus):
    def draws():
        return [nd.random.normal(shape=4, ctx=context).asnumpy() for context in gpus]

    mx.random.seed(1)
    first = draws()
    assert not np.array_equal(*first)
    mx.random.seed(1)
    nd.random.normal(shape=9)
    np.testing.assert_array_equal(draws(), first)
    for context in gpus:
        mx.random.seed(2, context)
    np.testing.assert_array_equal(*draws())


def test_a_bad_index_is_harmless_until_the_host_reads_a_result():
    data = nd.arange(3, ctx=mx.gpu())
    taken = nd.take(data, nd.array([7], mx.gpu()), mode="raise")
    with pytest.raises(
        IndexError, match="earlier call on a GPU failed: index 7 is out of bounds for an axis of size 3"
    ):
        (taken + 1).asnumpy()
    check(data, [0, 1, 2])


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_forked_child_leaves_the_checks_to_its_parent():
    nd.take(nd.arange(3, ctx=mx.gpu()), nd.array([7], mx.gpu()), mode="raise")
    child = multiprocessing.get_context("fork").Process(target=nd.ones(2).asnumpy)
    child.start()
    child.join()
    with pytest.raises(IndexError, match="index 7"):
        nd.waitall()
    assert child.exitcode == 0


def test_listing_features_leaves_the_driver_for_forked_children_to_start(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.delattr(torch.__config__, "show")
    monkeypatch.delattr(torch.cuda, "is_available")
    assert "CUDA" in process.capabilities()


def test_waiting_touches_no_other_gpu(gpus, monkeypatch):
    waited = []
    monkeypatch.setattr(devices, "_used_gpus", set())
    monkeypatch.setattr(torch.cuda, "synchronize", waited.append)
    nd.array([1], gpus[1]).wait_to_read()
    nd.waitall()
    assert waited == [1, 1]


@pytest.mark.parametrize(("dtype", "width"), [("float32", 41), ("float64", 49), ("int32", 41)])
def test_a_place_divided_by_a_width_gives_its_row(dtype, width):
    places = nd.array([width, 2 * width], mx.gpu(), dtype)
    for rows in places / width, places.as_np_ndarray() / width:
        assert rows.asnumpy().tolist() == [1, 2]


def test_a_bound_graph_makes_its_constants_on_its_gpu():
    executor = (sym.var("x") * sym.ones((0, 2))).simple_bind(mx.gpu(), x=(1, 2))
    executor.forward(is_train=True)
    executor.backward()
    check(executor.grad_dict["x"], [[1, 1]])


def test_python_operators_get_arrays_on_their_gpu():
    class Double(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            assert on_gpu(in_data[0]) and on_gpu(out_data[0])
            self.assign(out_data[0], req[0], nd.array(in_data[0].asnumpy() * 2))

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.assign(in_grad[0], req[0], out_grad[0] * nd.full(1, 2))

    @mx.operator.register("double_on_gpu")
    class Described(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            assert ctx == mx.gpu()
            return Double()

    x = nd.array([1, 2], mx.gpu())
    x.attach_grad()
    with autograd.record():
        y = nd.Custom(x, op_type="double_on_gpu")
    y.backward()
    assert on_gpu(y)
    check(y, [2, 4])
    check(x.grad, [2, 2])


def test_one_graph_spreads_over_several_devices(gpus):
    with mx.AttrScope(ctx_group="first"):
        hidden = sym.BatchNorm(sym.FullyConnected(sym.var("data"), num_hidden=3, name="a"), name="norm")
    with mx.AttrScope(ctx_group="second"):
        out = sym.FullyConnected(hidden + sym.ones((0, 3)), num_hidden=2, name="b")
    graph = sym.Group([out.tanh(), hidden])
    spread = graph.simple_bind(mx.cpu(), group2ctx={"first": gpus[0], "second": gpus[1]}, data=(4, 5))
    whole = graph.simple_bind(mx.cpu(), data=(4, 5))
    values, heads = {n: random_array(*a.shape) for n, a in whole.arg_dict.items()}, [random_array(4, n) for n in (2, 3)]
    for executor in spread, whole:
        executor.forward(is_train=True, **values)
        executor.backward(heads)
    assert [array.context for array in spread.outputs] == gpus[::-1]
    assert [spread.grad_dict[name].context for name in ("a_weight", "b_weight")] == gpus
    for kind in "outputs", "grad_arrays", "aux_arrays":
        for got, want in zip(getattr(spread, kind), getattr(whole, kind), strict=True):
            check(got, want, tol=1e-4)


def test_a_loop_makes_its_constants_on_the_device_of_its_group(gpus):
    with mx.AttrScope(ctx_group="second"):
        rows, _ = sym.contrib.foreach(lambda row, states: (row + sym.ones(2), states), sym.var("data"), [])
    (out,) = rows.simple_bind(gpus[0], group2ctx={"second": gpus[1]}, data=(1, 2)).forward()
    check(out, [[1, 1]])


@pytest.mark.parametrize("context", [mx.cpu_pinned(), mx.cpu()], ids=str)
def test_a_large_copy_does_not_wait_for_the_gpu_and_its_source_may_change_at_once(simulation, context):
    target = nd.zeros((1000, 1000), mx.gpu())
    source, copies = nd.zeros(target.shape, context), []
    for value in range(4):
        source[:] = value
        busy = nd.dot(target, target)
        copies += [source.as_in_context(mx.gpu()).mean(), source.copyto(target).mean(), busy.mean()]
    assert not (simulation and simulation.waits)
    check(nd.concat(*copies, dim=0), [0, 0, 0, 1, 1, 0, 2, 2, 1000, 3, 3, 4000])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_an_integer_division_by_zero_raises_when_the_host_reads_a_result(simulation, dtype):
    numbers = nd.array([4, 0], mx.gpu(), dtype)
    for divide in lambda: numbers / numbers, lambda: numbers / 0, lambda: 4 / numbers:
        quotient = divide()
        with pytest.raises(mx.MXNetError, match="earlier call on a GPU failed: ZeroDivisionError"):
            quotient.asnumpy()
    check(numbers / 2, [2, 0])


def test_an_embeddings_gradient_sums_a_row_that_repeats_often():
    table, words = nd.zeros((5, 3), mx.gpu(), "float16"), nd.array([4] * 6000 + [1], mx.gpu())
    table.attach_grad()
    with autograd.record():
        found = nd.Embedding(words, table, 5, 3)
    with AtenCalls() as calls:
        found.backward()
    check(table.grad[:, 0], [0, 1, 0, 0, 6000])
    assert "embedding_dense_backward" in calls.all  # The other ways to sum give one thread the whole row.


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
@pytest.mark.parametrize("transpose", [False, True])
def test_a_sparse_matrix_times_a_dense_one(dtype, transpose):
    matrix, table = np.random.randn(9, 9) * (np.random.rand(9, 9) < 0.3), np.random.randn(9, 4)
    matrix[[0, 4, 8]], matrix[:, 2] = 0, 0
    csr, dense = nd.array(matrix, mx.gpu(), dtype).tostype("csr"), nd.array(table, mx.gpu(), dtype)
    product = nd.sparse.dot(csr, dense, transpose_a=transpose)
    check(product, (matrix.T if transpose else matrix) @ table, dtype, tol=3e-2 if dtype == "float16" else 1e-5)
    assert not transpose or product.indices.asnumpy().tolist() == np.flatnonzero(matrix.any(0)).tolist()
