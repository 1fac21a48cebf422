"""Long loops do not grow, and memory changes hands only when nothing else uses it."""

import subprocess
import sys

import pytest

from mxnet import autograd, nd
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
