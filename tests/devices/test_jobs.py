"""Workers on GPUs. One alone uses NCCL even where there is a single GPU, which two share through main memory."""

import contextlib

import pytest

import mxnet as mx
from relight._distributed import rendezvous
from tests.distributed.jobs import run_job
from tests.distributed.models import assert_same_weights
from tests.distributed.test_gpus import simulated_nccl
from tests.distributed.test_overlap import ALWAYS, Run, both_ways, fitted, small_buckets


def on_a_gpu(rank, size, is_simulated):
    small_buckets()
    with simulated_nccl(rank) if is_simulated else contextlib.nullcontext():
        count = mx.context.num_gpus()
        own = {"contexts": [mx.gpu(rank % count)]}
        outcomes = [
            both_ways(rank, Run.plain, own),
            both_ways(rank, Run.plain, own | {"hybridize": False, "on_store": False}),
            both_ways(rank, Run.accumulated, own | {"req": "add", "dtype": "float16"}),
            both_ways(rank, fitted, own | {"on_store": False}),
        ]
    assert (rendezvous.launched_group()._nccl is not None) == (size <= count)
    return outcomes


@pytest.mark.parametrize("size", [1, 2])
def test_sums_that_begin_during_the_backward_pass_change_no_bit(size, simulation):
    for workers in zip(*run_job(size, on_a_gpu, simulation is not None), strict=True):
        early, late, used = zip(*workers, strict=True)
        assert_same_weights(early, late[0], tol=0)
        assert list(used) == [ALWAYS] * size
