"""Long loops do not grow, and memory changes hands only when nothing else uses it."""

import subprocess
import sys

import numpy as np
import pytest

from mxnet import autograd, gluon, nd
from tests.helpers import check

PROGRAM = """
import resource
from mxnet import autograd, nd

x, losses = nd.ones(2**18), []
x.attach_grad()
for step in range(320):
    if step == 20:
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with autograd.record():
        losses.append(((x + 1) * x).max())
    losses[-1].backward()
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems count memory in other units")
def test_kept_losses_hold_neither_their_graphs_nor_holes_in_the_heap():
    megabytes = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, check=True).stdout
    assert int(megabytes) < 80  # One array for each step would be 300.


def test_a_gradient_buffer_keeps_its_memory_while_a_kernel_holds_it():
    x = nd.ones((128, 128))
    x.attach_grad()
    operand = x.grad.handle.tensor  # As the optimizer of another thread would.
    address = operand.data_ptr()
    with autograd.record():
        tripled = x * 3
    tripled.backward()
    assert operand.data_ptr() == address
    check(operand.numpy(), x * 3)


def megabytes_after(setup, work, field):
    """Return how much a field of the process's status has grown over what was resident before `work`."""
    program = f"""
import mxnet as mx, numpy as np
def megabytes(field):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(field)) / 1024
{setup}
before = megabytes("VmRSS")
{work}
print(megabytes("{field}") - before)
"""
    return float(subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout)


@pytest.mark.skipif(sys.platform != "linux", reason="this reads /proc")
def test_bytes_and_a_number_take_little_more_memory_than_the_result():
    setup = "pixels = mx.nd.ones(20 << 20, dtype='uint8'); pixels[:9] / 2"
    assert (
        megabytes_after(
            setup,
            "pixels / 2; pixels % 3; pixels % pixels; pixels / pixels; pixels > 9; pixels.as_np_ndarray() == 1",
            "VmHWM",
        )
        < 70
    )


@pytest.mark.skipif(sys.platform != "linux", reason="this reads /proc")
def test_sums_of_bytes_take_little_memory():
    setup = "pixels = mx.nd.ones((20, 1024, 1024), dtype='uint8'); pixels[0, 0].mean()"
    sums = "pixels.sum(); pixels.mean(axis=(1, 2)); pixels.as_np_ndarray().sum(axis=2)"
    assert megabytes_after(setup, sums, "VmHWM") < 50


@pytest.mark.parametrize("axis", [None, 0, 1, (0, 2), (1, 2)])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32"])
def test_sums_and_means_of_many_integers(dtype, axis):
    values = np.random.default_rng(0).integers(0, 128, (7, 1001, 43)).astype(dtype)
    sums = np.atleast_1d(values.sum(axis, np.int64))
    array = nd.array(values, dtype=dtype)
    check(array.sum(axis=axis), sums.astype(dtype), dtype)
    check(array.mean(axis=axis), sums // (values.size // sums.size), dtype)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32"])
def test_many_integers_and_a_number_give_what_a_few_do(dtype):
    few = nd.arange(-100, 100).astype(dtype)
    for function in (
        lambda x: x * 100,
        lambda x: 7 - x,
        lambda x: x / 3,
        lambda x: x % (x / 9),
        lambda x: x.as_np_ndarray() / 4,
        lambda x: x.as_np_ndarray() * 0.5,
    ):
        want = function(few).asnumpy()
        check(function(few.tile(1500).reshape(1500, 200)), [want] * 1500, want.dtype)


@pytest.mark.skipif(sys.platform != "linux", reason="this reads /proc")
def test_numpy_arrays_go_back_to_the_system_also_after_large_work():
    setup = "(mx.nd.ones(10 << 20) + 1).wait_to_read()"
    assert megabytes_after(setup, "parts = [np.ones(50 << 20, 'uint8') for _ in range(8)]; del parts", "VmRSS") < 120


@pytest.mark.parametrize("hybrid", [False, True])
def test_a_small_result_does_not_hold_a_large_intermediate(hybrid):
    for function in lambda F, x: F.slice_axis(x.exp(), 0, 0, 1), lambda F, x: F.topk(x, ret_typ="value", axis=0):
        block = gluon.nn.HybridLambda(function)
        block.hybridize(hybrid)
        tensor = block(nd.ones((500, 8))).handle.tensor
        assert tensor.untyped_storage().nbytes() == tensor.nbytes
