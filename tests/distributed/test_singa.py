"""SINGA's DistOpt."""

import os

import numpy as np
import pytest

from singa import autograd, device, layer, model, opt, singa_wrap, tensor
from tests.distributed.jobs import Launcher, run_job
from tests.distributed.models import STEPS, X, Y, assert_same_weights, share


class Net(model.Model):
    def __init__(self, optimizer, method, options):
        super().__init__()
        self.hidden, self.scores = layer.Linear(6), layer.Linear(3)
        self.learn = lambda loss: getattr(optimizer, method)(loss, **options)

    def forward(self, x):
        return self.scores(autograd.tanh(self.hidden(x)))

    def train_one_batch(self, x, y):
        self.learn(autograd.softmax_cross_entropy(self.forward(x), y))


def trained(rank, size, optimizer, method="__call__", use_graph=False, **options):
    device.get_default_device().SetRandSeed(0)
    net = Net(optimizer, method, options)
    net.compile([tensor.from_numpy(share(X[0], rank, size))], use_graph=use_graph)
    for step in range(STEPS):
        if (rank, step) == (1, 2):
            net.graph(use_graph)  # This worker alone traces again.
        net(*[tensor.from_numpy(share(each[step], rank, size)) for each in (X, Y.astype("int32"))])
    net.eval()
    return [tensor.to_numpy(param) for param in net.get_params().values()]


def momentum():
    return opt.SGD(opt.ExponentialDecay(0.2, 1, 0.8), momentum=0.9, weight_decay=0.01)


#: The optimizer, the method, its options, and how near it comes to plain training.
RUNS = {
    "call": (momentum, "__call__", {}, 1e-5),
    "fused": (opt.Adam, "backward_and_update", {"threshold": 10}, 1e-5),
    "half": (momentum, "backward_and_update_half", {"clipping": True}, 2e-3),
    "partial, in one group": (momentum, "backward_and_partial_update", {}, 1e-5),
    "sparse, sending all": (momentum, "backward_and_sparse_update", {"spars": 0, "threshold": 10}, 1e-5),
    "top k, sending all": (momentum, "backward_and_sparse_update", {"spars": 1, "topK": True, "corr": False}, 1e-5),
}


def every_run(rank, size):
    return {
        (name, use_graph): trained(rank, size, opt.DistOpt(make()), method, use_graph, **options)
        for name, (make, method, options, _) in RUNS.items()
        for use_graph in (False, True)
    }


@pytest.fixture(scope="module")
def outcomes():
    return [run_job(size, every_run) for size in (2, 3)]


@pytest.mark.parametrize("use_graph", [False, True])
@pytest.mark.parametrize("name", RUNS)
def test_two_and_three_workers_match_one_process(name, use_graph, outcomes):
    make, _, _, tolerance = RUNS[name]
    for workers in outcomes:
        assert_same_weights([each[name, use_graph] for each in workers], trained(0, 1, make()), tolerance)


def put(values, **options):
    return tensor.Tensor(data=np.array(values, "float32"), **options)


def values_of(*tensors):
    return [tensor.to_numpy(each).tolist() for each in tensors]


def loss_with_gradients(params, grads):
    terms = [autograd.mul(param, put(grad)) for param, grad in zip(params, grads, strict=True)]
    return autograd.reduce_sum(autograd.cat(terms, 0))


def raw_sums(rank, size):
    dist = opt.DistOpt(opt.SGD(0.5))
    assert (dist.global_rank, dist.local_rank, dist.world_size) == (rank, rank, 2)
    a, b, fine = put([1 + rank]), put([[2, 4]]), put([1 + 2**-12])
    dist.all_reduce(a.data)
    dist.fused_all_reduce([a.data], send=False)
    dist.fused_all_reduce([b.data], send=False)
    dist.fused_all_reduce([a.data, b.data])
    dist.all_reduce_half(fine.data)
    dist.fused_all_reduce_half([fine.data], send=False)
    dist.fused_all_reduce_half([fine.data])
    dist.wait()
    assert values_of(a, b, fine) == [[6], [[4, 8]], [4]]
    dist.update(fine, a)
    assert values_of(fine) == [[2.5]]


def sparsified_sums(rank, size):
    dist, unsent = opt.DistOpt(), put([0, 0, 0])
    for expected, left in ([3, -2, 0], [[0, 0, 0.5], [0, 0, 0.25]]), ([3, -2, 1], [[0, 0, 0], [0, 0, 0.5]]):
        grad = put([[1, 0, 0.5], [2, -2, 0.25]][rank])
        dist.sparsification(grad.data, unsent.data, 1, False)
        assert values_of(grad, unsent) == [expected, left[rank]]
    a, b = put([[1, -5], [4, 3]][rank]), put([[2, 3], [1, 2]][rank])
    dist.fused_sparsification([a.data, b.data], None, 0.3, True)
    assert values_of(a, b) == [[4, -2], [0, 3]]
    for arguments, says in ((None, 2, True), "share from 0 to 1"), ((unsent.data, 1, False), "accumulation has 3"):
        with pytest.raises(RuntimeError, match=says):
            dist.sparsification(a.data, *arguments)


def lossy_updates(rank, size):
    for method, options, expected in [
        ("backward_and_sparse_update", {"spars": 3}, [[0, -2], [-2, -4]]),
        ("backward_and_sparse_update", {"spars": 3, "corr": False}, [[0, -2], [0, -4]]),
        ("backward_and_update_half", {"clipping": True, "clip_Value": 1}, [[-1, -0.5], [-2, -1]]),
    ]:
        dist, weight = opt.DistOpt(opt.SGD(1)), put([0, 0], stores_grad=True)
        for after in expected:
            getattr(dist, method)(loss_with_gradients([weight], [[1 + rank, 4 * rank]]), **options)
            assert values_of(weight) == [after], (method, options)


def partial_updates(rank, size):
    dist, params = opt.DistOpt(opt.SGD(1)), [put([0, 0], stores_grad=True) for _ in range(2)]
    own = -2 * rank
    for expected in [-1, own], [-1 + own, -2], [-3, -2 + own]:
        dist.backward_and_partial_update(loss_with_gradients(params, [[2 * rank] * 2] * 2), threshold=1)
        assert sorted(each[0] for each in values_of(*params)) == sorted(expected)
    assert dist.opt.iter == 3


def other_parameters(rank, size):
    weight = put([1], stores_grad=True, name=f"head{rank}.W")
    with pytest.raises(RuntimeError, match=r"head0.W.*\n.*head1.W"):
        opt.DistOpt()(loss_with_gradients([weight], [[1]]))


def every_check(rank, size):
    for check in raw_sums, sparsified_sums, lossy_updates, partial_updates, other_parameters:
        check(rank, size)


def test_each_method_on_two_workers():
    run_job(2, every_check)


def in_a_named_job(rank, holder):
    os.environ.pop("GLOO_SOCKET_IFNAME")
    return trained(rank, 2, opt.DistOpt(momentum(), nccl_id=holder, local_rank=rank, world_size=2))


def test_an_id_joins_processes_without_a_launcher():
    holder = singa_wrap.NcclIdHolder()
    with Launcher() as launcher:
        workers = [launcher.process({}, in_a_named_job, rank, holder) for rank in range(2)]
        assert_same_weights([worker.result() for worker in workers], trained(0, 1, momentum()))
    assert not os.path.exists(holder._rendezvous_file)
    with pytest.raises(RuntimeError, match="local_rank"):
        opt.DistOpt(nccl_id=holder, local_rank=2, world_size=2)


def alone():
    with pytest.raises(AssertionError, match="the launcher decides"):
        opt.DistOpt(local_rank=0, world_size=2)
    return trained(0, 1, opt.DistOpt(momentum()))


def test_without_a_launcher_the_job_has_one_worker():
    with Launcher() as launcher:
        assert_same_weights([launcher.process({}, alone).result()], trained(0, 1, momentum()))
