"""Workers whose arrays are on simulated GPUs. gloo stands in for NCCL, and refuses what NCCL would."""

import contextlib
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.distributed as dist

import mxnet as mx
from mxnet import gluon
from tests.devices.simulation import CPU, home_of, simulated_gpus
from tests.distributed.jobs import run_job
from tests.distributed.models import BATCH, STEPS, assert_same_weights, backward, network
from tests.distributed.test_overlap import small_buckets
from tests.distributed.test_training import with_embedding, with_module, with_trainer


class Nccl:
    Options = SimpleNamespace
    calls = 0

    def __init__(self, store, rank, size, options):
        self._gloo = dist.ProcessGroupGloo(store, rank, size, options._timeout)

    def __getattr__(self, name):
        def collective(*args):
            Nccl.calls += 1
            tensors = [each for arg in args for each in (arg if isinstance(arg, list) else [arg])]
            assert all(home_of(each) != CPU and each.is_contiguous() for each in tensors if torch.is_tensor(each))
            return getattr(self._gloo, name)(*args)

        return collective


def every_run(rank, size):
    gpus = [mx.gpu(0), mx.gpu(1)]
    found = with_trainer(rank, size, contexts=gpus) + with_trainer(rank, size, on_store=False, contexts=gpus)
    found += with_module(rank, size, contexts=gpus[1:])
    with gpus[0]:
        return found + with_embedding(rank, size)


@contextlib.contextmanager
def simulated_nccl(uuid):
    properties = SimpleNamespace(uuid=uuid)
    with (
        simulated_gpus() as simulation,
        mock.patch.object(torch.cuda, "get_device_properties", lambda device: properties),
        mock.patch.multiple(dist, create=True, is_nccl_available=lambda: True, ProcessGroupNCCL=Nccl),
    ):
        yield simulation


def on_gpus(rank, size, shared):
    small_buckets()
    with simulated_nccl(0 if shared else rank) as simulation:
        found = every_run(rank, size)
        net = network([mx.gpu(0)])
        trainer = gluon.Trainer(net.collect_params(), "sgd", {}, "dist_device_sync")
        for step in range(STEPS):
            simulation.waits.clear()  # What counts is the last step, whose sums begin during its backward pass.
            backward(net, step, rank, size, [mx.gpu(0)])
            trainer.step(BATCH)
        assert (bool(Nccl.calls), bool(simulation.waits)) == (not shared, shared), simulation.waits
    return found


@pytest.mark.parametrize("shared", [False, True], ids=["by NCCL, with no wait", "sharing a GPU, through main memory"])
def test_workers_on_gpus_match_one_process(shared):
    with simulated_gpus():
        expected = every_run(0, 1)
    assert_same_weights(run_job(2, on_gpus, shared), expected)
