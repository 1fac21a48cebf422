import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
import torch

import mxnet as mx
import singa
from singa import autograd, device, initializer, singa_wrap, tensor, utils
from singa.proto import core_pb2
from tests.singa.helpers import check, convolve, draw, get, pool, put, slopes, softmax

A, B = np.array([[1.0, -2, 3], [4, 5, -6]]), np.array([2.0, 5, -1])


@pytest.mark.parametrize(
    "formula", ["a + b", "a - b", "a * b", "a / b", "a // b", "a < b", "a <= b", "a > b", "a >= b", "a == b"]
)
def test_operators_broadcast_and_record_nothing(formula):
    for b in B, 2, np.float32(5):
        result = eval(formula, {"a": put(A, param=True), "b": put(b) if b is B else b})
        check(result, eval(formula, {"a": A, "b": b}))
        assert isinstance(result.creator, autograd.Dummy)


def test_a_number_on_the_left():
    for two in 2, np.float32(2):
        check(two - put(A) + two / put(A) + two * put(A), 2 - A + 2 / A + 2 * A)


def test_dtypes():
    whole = put([7, -7, 2**24 + 1])
    assert (whole * 0.5).dtype == (whole + put(B)).dtype == tensor.exp(whole).dtype == core_pb2.kFloat32
    assert get(whole + whole).tolist() == [14, -14, 2**25 + 2]
    assert get(whole // put([2])).tolist() == [3, -4, 2**23]
    assert get(put([1.9, -1.9]).as_type("int")).tolist() == [1, -1]
    assert whole.to_type(tensor.float32) is whole and whole.dtype == tensor.float32
    assert [put(np.ones(1, kind)).dtype for kind in "f8 f2 i8 u1 ?".split()] == [0, 1, 2, 2, 2]
    with pytest.raises(mx.MXNetError, match="do not fit a tensor of int32"):
        put([2**31])
    with pytest.raises(TypeError, match="no data type"):
        whole.as_type(9)


def test_what_shares_storage():
    t = put(A)
    shared, reshaped, cloned, sliced, values = t.copy(), t.reshape((6,)), t.clone(), t[0], get(t)
    t += 1
    t *= put(B)
    check(shared, (A + 1) * B)
    check(reshaped, ((A + 1) * B).ravel())
    check(cloned, A)
    check(sliced, A[:1])
    np.testing.assert_array_equal(values, A)
    with pytest.raises(ValueError, match="does not fit"):
        sliced += t


def test_tensors_are_truthy_and_hash_by_identity():
    a, b = tensor.zeros((2,)), tensor.zeros((2,))
    assert a and a.data and len({a, b}) == 2
    assert (a == None) is False  # noqa: E711


def test_indexing():
    check(put(A)[-1, ::2], A[-1:, ::2])
    assert [row.shape for row in put(A)] == [(1, 3)] * 2
    with pytest.raises(ValueError, match="no index"):
        put(A)[2]


def test_functions():
    a, b = put(A), put(B)
    check(tensor.sum(a), [[5]])
    check(tensor.sum(a, -1), A.sum(1))
    check(tensor.sum_rows(a), A.sum(0, keepdims=True))
    check(tensor.sum_columns(a), A.sum(1, keepdims=True))
    check(tensor.average(a, 0), A.mean(0))
    assert tensor.average(b) == 2
    assert (a.l1(), a.l2()) == pytest.approx((21 / 6, 91**0.5 / 6))
    check(tensor.softmax(a), softmax(A))
    check(a.T(), A.T)
    check(a.repeat(2, None), A.repeat(2))
    check(a.repeat([2, 0, 1], -1), A.repeat([2, 0, 1], 1))
    check(tensor.concatenate([a, a], 0), np.concatenate([A, A]))
    check(tensor.einsum("ij,kj->ki", a, a * 2), 2 * A @ A.T)
    check(tensor.tensordot(a, a, ([0], [0])), A.T @ A)
    check(tensor.tensordot(a, a), [[91]])
    check(tensor.mult(a, a.T(), tensor.ones((2, 2)), 2, 3), 2 * A @ A.T + 3)
    check(tensor.add_row(2, b, 3, a.clone()), 2 * B + 3 * A)
    check(tensor.add_column(2, put([1.0, 2]), 3, a.clone()), 3 * A + [[2], [4]])
    check(tensor.axpy(2, a, a.clone()), 3 * A)
    check(tensor.div(a, 4, tensor.zeros_like(a)), A / 4)
    check(tensor.pow(a, 2), A**2)
    tensor.copy_data_to_from(a, b, 2, 3, 1)
    check(a, [[1, -2, 3], [5, -1, -6]])
    with pytest.raises(IndexError, match="do not fit"):
        tensor.copy_data_to_from(a, b, 2, 5)


def test_rounding_of_ties():
    ties = put([-2.5, -0.5, 1.5, 2.5]).data
    check(singa_wrap.Round(ties), [-3, -1, 2, 3])
    check(singa_wrap.RoundE(ties), [-2, 0, 2, 2])


def test_raw_tensors():
    raw = singa_wrap.Tensor([2, 2], singa_wrap.kInt)
    assert not raw.initialized()
    raw.CopyIntDataFromHostPtr([1, 2, 3], 1)
    assert (raw.GetIntValue(4).tolist(), raw.shape(1), raw.MemSize(), raw.initialized()) == ([0, 1, 2, 3], 2, 16, True)
    with pytest.raises(TypeError, match="raw tensors"):
        singa_wrap.Exp(put(A))


def test_raw_losses():
    p, classes = softmax(A), put([2, 0]).data
    check(singa_wrap.CrossEntropyFwd(put(p).data, classes), -np.log(p[[0, 1], [2, 0]]))
    check(singa_wrap.SoftmaxCrossEntropyBwd(put(p).data, classes), p - np.eye(3)[[2, 0]])
    (want,) = slopes(lambda x: (softmax(x) * A).sum(), [A])
    check(singa_wrap.SoftMaxBackward(put(A).data, 1, put(p).data), want, tol=1e-4)


@pytest.mark.parametrize("prefix", ["Cpu", "Gpu"])
def test_raw_layers_follow_the_tensor_and_not_the_flag(prefix, monkeypatch):
    def call(name, *args):
        return getattr(singa_wrap, prefix + name)(*args)

    monkeypatch.setattr(singa_wrap, "USE_CUDA", True)
    arrays = x, w, b, dy = draw(2, 2, 3, 3), draw(2, 2, 2, 2), draw(2), draw(2, 2, 2, 2)
    rx, rw, rb, rdy = (put(each).data for each in arrays)
    handle = singa_wrap.ConvHandle(put(x[:1]).data, (2, 2), (1, 1), (0, 0), 2, 2, True, 1)
    check(call("ConvForward", rx, rw, rb, handle), convolve(x, w, b))
    found = [call("ConvBackwardx", rdy, rw, rx, handle), call("ConvBackwardW", rdy, rx, rw, handle)]
    found.append(call("ConvBackwardb", rdy, rb, handle))
    for got, want in zip(found, slopes(lambda *each: (convolve(*each) * dy).sum(), [x, w, b]), strict=True):
        check(got, want)

    handle = singa_wrap.PoolingHandle(rx, (2, 2), (1, 1), (0, 0), True)
    (want,) = slopes(lambda x: (pool(x, np.max, (2, 2), (1, 1)) * dy).sum(), [x])
    check(call("PoolingBackward", handle, rdy, rx, call("PoolingForward", handle, rx)), want)

    handle, running = singa_wrap.BatchNormHandle(0.5, rx), [tensor.ones([2]) for _ in range(2)]
    y, *statistics = call("BatchNormForwardTraining", handle, rx, rb, rb, *[each.data for each in running])
    head = put(draw(*x.shape)).data
    if prefix == "Cpu":
        found = singa_wrap.CpuBatchNormBackwardx(handle, y, head, rx, rb, rb, *statistics)
    else:
        found = singa_wrap.GpuBatchNormBackward(handle, head, rx, rb, *statistics)
    wanted = autograd.batchnorm_2d(handle, put(x), put(b), put(b), *running).creator.backward(head)
    for got, want in zip(found, wanted, strict=True):
        check(got, get(want))


def test_devices(monkeypatch):
    host = device.get_default_device()
    assert host is device.create_cpu_device() is tensor.zeros((1,)).device and host.id() == -1
    assert singa.__version__ == 5100
    monkeypatch.setattr("relight._core.types.devices.gpu_count", lambda: 0)
    with pytest.raises(AssertionError, match="no CUDA device"):
        device.create_cuda_gpu()


def test_random_fills_follow_the_seed():
    def draws():
        device.get_default_device().SetRandSeed(3)
        return [get(tensor.Tensor((4000,)).bernoulli(0.25)), get(tensor.Tensor((4000,)).gaussian(2, 3))]

    (coins, normal), again = draws(), draws()
    np.testing.assert_array_equal([coins, normal], again)
    assert (coins.mean(), normal.mean(), normal.std()) == pytest.approx((0.25, 2, 3), rel=0.1)


@pytest.mark.parametrize(("family", "variance"), [("he", 2 / 180), ("lecun", 1 / 180), ("glorot", 2 / 720)])
@pytest.mark.parametrize("kind", ["normal", "uniform"])
def test_initializers(family, variance, kind):
    for shape in (180, 540), (60, 20, 3, 3):
        t = tensor.Tensor(shape)
        getattr(initializer, f"{family}_{kind}")(t)
        assert get(t).var() == pytest.approx(variance, rel=0.05)


def test_matrix_initializers():
    t = tensor.Tensor((2, 3))
    initializer.eye(t)
    check(t, np.eye(2, 3))
    initializer.orthogonal(t, gain=2)
    check(tensor.mult(t, t.T()), 4 * np.eye(2), tol=1e-4)


def test_same_padding():
    assert utils.get_padding_shape("SAME_LOWER", (5, 4), (4, 1), (1, 2)) == ([1, 1, 0, 0], [1, 0, 0, 0])


def test_copies_and_pickles():
    t = autograd.relu(put(A, param=True))
    for other in copy.deepcopy(t), pickle.loads(pickle.dumps(t)):
        other += 1
        check(other, np.maximum(A, 0) + 1)
    check(t, np.maximum(A, 0))


def test_memory_is_freed_without_the_collector():
    gc.disable()
    try:
        x = put(A)
        y = autograd.tanh(autograd.relu(x))
        watched = [weakref.ref(each) for each in (x, y, x.data, y.creator)]
        del x, y
        assert not any(each() for each in watched)
    finally:
        gc.enable()


def test_the_switches_of_mxnet_have_no_effect():
    autograd.training = False
    with mx.autograd.record():
        check(autograd.dropout(put(A)), A)
        assert mx.autograd.is_recording() and mx.autograd.is_training()


def test_dlpack_shares_the_memory():
    x = put(A)
    np.testing.assert_array_equal(np.from_dlpack(x.transpose()), A.T)
    torch.from_dlpack(x)[0] = 7
    check(x + 1, [[8, 8, 8], A[1] + 1])
