"""All weights are updated in a few calls, with the results that they get one at a time on a CPU."""

import contextlib
import functools
import gc

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

import mxnet as mx
import singa.device
from mxnet import gluon, nd, sym
from mxnet.contrib import amp
from mxnet.contrib.amp.loss_scaler import LossScaler
from relight._ops.optim import formulas, tensor_lists
from singa import opt, tensor
from tests.helpers import check

MAX_CALLS = 40
#: ResNet-50 has as many weights: a convolution's and a batch norm's two, 53 times, and a dense layer's two.
NAMES = [f"layer{at}_{kind}" for at in range(53) for kind in ("weight", "gamma", "beta")] + ["fc_weight", "fc_bias"]
FEW = NAMES[:7] + NAMES[-2:]
OPTIMIZERS = {name: (name, {}) for name in mx.optimizer.Optimizer.opt_registry} | {
    **{f"{name} with momentum": (name, {"momentum": 0.9}) for name in ("sgd", "nag", "lars", "dcasgd", "lbsgd")},
    "signsgd": ("signum", {"momentum": 0, "wd_lh": 0.1}),
    "centred rmsprop": ("rmsprop", {"centered": True, "clip_weights": 0.9}),
    "bounded lamb": ("lamb", {"lower_bound": 1, "upper_bound": 3}),
    "lbsgd with sums": ("lbsgd", {"momentum": 0.9, "batch_scale": 2, "warmup_strategy": "lars"}),
}
each_optimizer = pytest.mark.parametrize("label", OPTIMIZERS)
pytestmark = pytest.mark.filterwarnings("ignore:small updates to float16")


class Calls(TorchDispatchMode):
    """Lists ATen calls, and refuses a call on lists that CUDA would run as a loop over their tensors."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        self.names.append(name)
        with torch._C.DisableTorchFunction():
            lists = [each for each in args if isinstance(each, list) and each and isinstance(each[0], Tensor)]
            if name.startswith(("_foreach_", "_fused_")):
                check_one_launch(name, lists[:4], [each for each in args if isinstance(each, Tensor)])
            elif name in ("stack", "cat") and len(lists[0]) > 4:
                assert len({each.dtype for each in lists[0]}) == 1, f"{name} would copy each tensor by itself"
            return function(*args, **(kwargs or {}))


def check_one_launch(name, lists, numbers):
    dtypes = [{each.dtype for each in tensors} for tensors in lists] + [{each.dtype} for each in numbers]
    assert all(len(each) == 1 for each in dtypes), f"{name} got a list of mixed dtypes"
    assert name == "_foreach_copy_" or len(set().union(*dtypes)) == 1, f"{name} got lists of different dtypes"
    assert all(not each.ndim for each in numbers), f"{name} got its numbers in a vector"
    for row in zip(*lists, strict=True):
        assert all(each.shape == row[0].shape and each.is_contiguous() for each in row), f"{name} got unlike tensors"


@contextlib.contextmanager
def few_calls(simulation, most=MAX_CALLS, waits=0):
    before = len(simulation.waits) if simulation else 0
    with Calls() as calls:
        yield
    assert 0 < len(calls.names) <= most, calls.names
    assert not simulation or len(simulation.waits[before:]) == waits, simulation.waits[before:]


def test_the_count_refuses_slow_calls():
    full, single = [torch.ones(2), torch.ones(3)], [torch.ones(()), torch.ones(())]
    for others in single, [each.double() for each in full], [torch.ones(4)[::2], full[1]]:
        with pytest.raises(AssertionError, match="_foreach_mul_ got"), Calls():
            torch._foreach_mul_(full, others)


def shape_of(name, matrices=False):
    """Some are longer than a block of a flat buffer, and one fills its block exactly."""
    size = 1 + sum(name.encode()) % 4
    if name.endswith("weight"):
        return (size, 256 if size == 1 else 90) if matrices or size == 1 else (size, 10, 3, 3)
    return (size, 1) if matrices else (size,)


def arrays(names, context, seed, dtype="float32", matrices=False):
    """As in a network that was cast, a batch norm's stay float32."""
    rng = np.random.RandomState(seed)
    dtypes = ["float32" if name.endswith(("gamma", "beta")) else dtype for name in names]
    values = [rng.uniform(-1, 1, shape_of(name, matrices)) for name in names]
    return [nd.array(each, context, kind) for each, kind in zip(values, dtypes, strict=True)]


def optimizer_for(label, names, everything):
    name, settings = OPTIMIZERS[label]
    settings = settings | {"rescale_grad": 0.5, "wd": 0 if name == "groupadagrad" else 0.1, "learning_rate": 0.05}
    if not everything:
        return mx.optimizer.create(name, **settings)
    schedule = mx.lr_scheduler.FactorScheduler(1, 0.9, base_lr=0.05)
    settings |= {"clip_gradient": 0.3, "multi_precision": True, "param_idx2name": dict(enumerate(names))}
    optimizer = mx.optimizer.create(name, lr_scheduler=schedule, **settings)
    optimizer.set_lr_mult({name: 1 + at / len(names) for at, name in enumerate(names)} | {names[3]: name == "ftrl"})
    optimizer.set_wd_mult({name: at / len(names) for at, name in enumerate(names)})
    return optimizer


def leaves(state):
    return (
        [leaf for part in state for leaf in leaves(part)] if isinstance(state, tuple) else [state] * (state is not None)
    )


def trained(optimizer, context, dtype="float32", together=True):
    """Return the weights and states after four steps, in the first of which one weight has no gradient."""
    make = functools.partial(arrays, FEW, context, dtype=dtype, matrices=type(optimizer).__name__ == "GroupAdaGrad")
    updater, weights = mx.optimizer.get_updater(optimizer), make(0)
    for step in range(4):
        rows = list(zip(range(len(FEW)), make(step + 1), weights, strict=True))[: -1 if not step else None]
        for arguments in [zip(*rows, strict=True)] if together else rows:
            updater(*arguments)
        for (_, grad, _), original in zip(rows, make(step + 1), strict=False):
            check(grad, original, tol=0)
    return [leaf for at, weight in enumerate(weights) for leaf in leaves((weight, updater.states[at]))]


def check_all(found, expected):
    for got, want in zip(found, expected, strict=True):
        check(got, want, want.dtype, tol=2e-3 if want.dtype == np.float16 else 2e-4)


@pytest.mark.parametrize("label", sorted(OPTIMIZERS.keys() - {"sgld"}))
@pytest.mark.parametrize(("everything", "dtype"), [(False, "float32"), (True, "float16"), (True, "float64")])
def test_together_is_as_one_at_a_time(label, everything, dtype):
    expected = trained(optimizer_for(label, FEW, everything), mx.cpu(), dtype, together=False)
    check_all(trained(optimizer_for(label, FEW, everything), mx.gpu(), dtype), expected)


@pytest.mark.parametrize("label", ["sgd", "sgd with momentum", "adam"])
@pytest.mark.parametrize("clip", [None, 0.3])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_fused_kernels_take_a_few_rates(label, clip, dtype):
    def run(context):
        optimizer = optimizer_for(label, FEW, False)
        optimizer.clip_gradient, optimizer.lr_mult, optimizer.wd_mult = clip, {0: 2, 1: 2}, {1: 0, 2: 0}
        return trained(optimizer, context, dtype)

    check_all(run(mx.gpu()), run(mx.cpu()))


@pytest.mark.parametrize("rescale", [2.0**-20, 1e-8, 1e-20])
def test_momentum_keeps_its_precision_under_a_loss_scale(rescale):
    weights, grads = ([nd.full(3, value, mx.gpu()) for _ in range(2)] for value in (0, 1 / rescale))
    mx.optimizer.get_updater(mx.optimizer.SGD(0.9, learning_rate=0.1, rescale_grad=rescale))([0, 1], grads, weights)
    np.testing.assert_allclose(weights[1].asnumpy(), -0.1, rtol=1e-6)


@pytest.mark.parametrize("label", ["lamb", "lars with momentum", "adam"])
def test_a_large_model_is_updated_in_parts(label, monkeypatch):
    expected = trained(optimizer_for(label, FEW, True), mx.cpu())
    monkeypatch.setattr(formulas, "_MAX_ELEMENTS", 200)
    check_all(trained(optimizer_for(label, FEW, True), mx.gpu()), expected)


def test_langevin_noise_has_each_weights_variance():
    optimizer = mx.optimizer.SGLD(learning_rate=0.25)
    optimizer.set_lr_mult({1: 16})
    weights, grads = ([nd.full(20_000, value, mx.gpu()) for _ in range(2)] for value in (0, 8))
    mx.optimizer.get_updater(optimizer)([0, 1], grads, weights)
    first, second = (each.asnumpy() for each in weights)
    np.testing.assert_allclose([first.mean(), first.std(), second.mean(), second.std()], [-1, 0.5, -16, 2], rtol=0.03)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.05


def test_temporaries_keep_no_memory():
    trained(mx.optimizer.LAMB(), mx.gpu())
    buffers = [each for layout in gc.get_objects() if type(layout) is tensor_lists._Layout for each in layout._idle]
    assert buffers and not any(each.memory.nbytes() for each in buffers)


def parameters(dtype="float32", matrices=False, names=NAMES):
    params = gluon.ParameterDict()
    for name, value in zip(names, arrays(names, mx.gpu(), 0, dtype, matrices), strict=True):
        param = params.get(name, shape=value.shape, dtype=value.dtype)
        param.initialize("zeros", mx.gpu())
        param.set_data(value)
        value.copyto(param.grad())
    return params


def step(trainer):
    for param in trainer._params:
        param.data()._fresh_grad = True
    trainer.step(2)


@each_optimizer
def test_a_trainer_makes_few_calls(label, simulation):
    params = list(parameters("float16", label == "groupadagrad").values())
    for at, param in enumerate(params):
        param.lr_mult, param.wd_mult = 1 + at / 200, at / 200
    trainer = gluon.Trainer(params, optimizer_for(label, NAMES, True))
    for _ in range(2 if "sums" in label else 1):  # The first step makes the states.
        step(trainer)
    for _ in range(2 if "sums" in label else 1):
        with few_calls(simulation):
            step(trainer)


@pytest.mark.parametrize(("label", "most"), [("sgd", 1), ("sgd with momentum", 4), ("adam", 4)])
def test_sgd_and_adam_take_the_fewest_calls(label, most, simulation):
    trainer = gluon.Trainer(parameters(), optimizer_for(label, NAMES, False))
    step(trainer)
    with few_calls(simulation, most):
        step(trainer)


@pytest.mark.parametrize("store", [None, "device"])
def test_a_module_makes_few_calls(store, simulation):
    terms = [sym.var(name, shape=(1,)) for name in NAMES]
    module = mx.mod.Module(sym.add_n(sym.var("data"), *terms), label_names=None, context=mx.gpu())
    module.bind([("data", (1,))])
    module.init_params(mx.init.One())
    module.init_optimizer(store and mx.kv.create(store), "lamb", {"wd": 0.1})
    module.update()
    with few_calls(simulation):
        module.update()


MANY = {
    "multi_sgd_update": (0, False),
    "multi_sgd_mom_update": (1, False),
    "multi_mp_sgd_mom_update": (1, True),
    "preloaded_multi_sgd_update": (0, False),
    "preloaded_multi_mp_sgd_mom_update": (1, True),
    "_multi_adamw_update": (2, False),
    "_multi_mp_adamw_update": (2, True),
    "_multi_lamb_update": (2, False),
    "_multi_mp_lamb_update": (2, True),
}


def many_update(name, context, names, scale=0.5, in_place=True):
    """Return a call of an operator on many weights, and its inputs."""
    states, has_master = MANY[name]
    weights, grads = (arrays(names, context, seed, "float16" if has_master else "float32") for seed in (0, 1))
    columns = [weights, grads, *[[each.abs() for each in arrays(names, context, 2)] for _ in range(states)]]
    columns += [[each.astype("float32") for each in weights]] * has_master
    inputs, count = [array for row in zip(*columns, strict=True) for array in row], len(names)
    lrs, wds = np.linspace(0.1, 0.5, count).tolist(), np.linspace(0, 0.2, count).tolist()
    attrs = {"clip_gradient": 0.3, "out": weights if in_place else None} | ({"momentum": 0.9} if "mom" in name else {})
    if "lamb" in name:
        attrs |= {"learning_rates": lrs, "wds": wds, "step_count": range(1, count + 1), "num_tensors": count}
    elif "preloaded" in name:
        inputs += [nd.array(lrs, context), nd.array(wds, context)]
        attrs |= {"num_weights": count}
    else:
        attrs |= {"lrs": lrs, "wds": wds, "num_weights": count}
    if "adamw" in name:
        inputs.append(nd.array([scale], context))
        attrs["etas"] = lrs
    return functools.partial(getattr(nd._internal if name[0] == "_" else nd, name), *inputs, **attrs), inputs


@pytest.mark.parametrize("name", MANY)
@pytest.mark.parametrize("in_place", [True, False])
def test_operators_on_many_weights(name, in_place, simulation):
    names = NAMES[:45]  # The count does not depend on it, and one call for each weight would show.
    (call, inputs), (reference, expected) = (many_update(name, c, names, 0.5, in_place) for c in (mx.gpu(), mx.cpu()))
    call(), reference()
    with few_calls(simulation):
        results = call()
    check_all([*results, *inputs], [*reference(), *expected])


@pytest.mark.parametrize("scale", [0, np.inf, np.nan])
@pytest.mark.parametrize("names", [FEW[:1], FEW])
def test_adamw_skips_a_step_without_waiting(scale, names, simulation):
    call, inputs = many_update("_multi_adamw_update", mx.gpu(), names, scale)
    inputs[1][:] = np.inf
    before = [each.asnumpy() for each in inputs]
    with few_calls(simulation, np.inf):
        call()
    for array, values in zip(inputs, before, strict=True):
        np.testing.assert_array_equal(array.asnumpy(), values)


def test_summaries_of_many_arrays(simulation):
    data = [*arrays(NAMES, mx.gpu(), 0, "float16"), nd.full(2, 512, mx.gpu(), "float16")]
    with few_calls(simulation):
        sums = nd.multi_sum_sq(*data, num_arrays=len(data))
        nd.multi_lars(sums, sums, sums, sums, eta=0.1, eps=0)
    check(sums, [np.square(each.asnumpy(), dtype="float64").sum() for each in data], tol=1e-5)
    for at, bad in (0, np.nan), (1, np.nan), (5, -np.inf), (9, np.inf), (0, 0):
        data[at][0] = bad
        with few_calls(simulation):
            verdict = nd.multi_all_finite(*data, num_arrays=len(data))
        check(verdict, [np.isfinite(bad)])
        data[at][0] = 0


@pytest.mark.parametrize("check_isfinite", [True, False])
def test_clipping_by_the_global_norm(check_isfinite, simulation):
    gluon.utils.clip_global_norm(arrays(NAMES, mx.gpu(), 0, "float16"), 1)
    grads = arrays(NAMES, mx.gpu(), 0, "float16")
    before = [each.asnumpy().astype("float64") for each in grads]
    expected = np.sqrt(sum(np.square(each).sum() for each in before))
    with few_calls(simulation, waits=check_isfinite):
        norm = gluon.utils.clip_global_norm(grads, 30, check_isfinite)
    np.testing.assert_allclose(norm if check_isfinite else norm.asscalar(), expected, rtol=1e-5)
    for grad, values in zip(grads, before, strict=True):
        check(grad, values * 30 / expected, tol=1e-3)


def test_the_global_norm_spans_devices():
    grads = [nd.full(1, 3, mx.gpu()), nd.full(1, 4, mx.cpu(), "float64"), nd.full(1, 12, mx.gpu())]
    assert gluon.utils.clip_global_norm(grads, 6.5) == pytest.approx(13)
    assert [each.asscalar() for each in grads] == pytest.approx([1.5, 2, 6])


def test_the_global_norm_of_a_large_array_is_accurate():
    norm = gluon.utils.clip_global_norm([nd.full(40_000_000, 0.1)], 1e9)
    assert norm == pytest.approx(0.1 * 4e7**0.5, rel=1e-4)


def test_mixed_precision_casts_no_array_that_is_only_summed_or_checked():
    for names in amp.list_lp16_fp32_ops("float16"), amp.list_lp16_fp32_ops("bfloat16"):
        assert {"multi_sum_sq", "multi_all_finite", "reset_arrays"} <= set(names)


def test_loss_scaling_and_zero_grad(simulation):
    params = parameters("float16")
    trainer, scaler = gluon.Trainer(params, "sgd", {"rescale_grad": 0.25}), LossScaler()
    with few_calls(simulation, waits=1):  # The host decides whether to take the step.
        assert not scaler.has_overflow(params.values())
    amp.unscale(trainer)
    trainer._scale = 0.5
    with few_calls(simulation):
        amp.unscale(trainer)
    for param in params.values():
        check(param.grad(), param.data() / 8, tol=1e-3)
    with few_calls(simulation):
        params.zero_grad()
    assert not any(param.grad().asnumpy().any() for param in params.values())


SINGA = {
    "sgd": lambda rate: opt.SGD(rate, weight_decay=0.1),
    "momentum": lambda rate: opt.SGD(rate, 0.9, 0.1, 0.1),
    "nesterov": lambda rate: opt.SGD(rate, 0.9, weight_decay=0.1, nesterov=True),
    "rmsprop": lambda rate: opt.RMSProp(rate, weight_decay=0.1),
    "adagrad": lambda rate: opt.AdaGrad(rate, weight_decay=0.1),
    "adam": lambda rate: opt.Adam(rate, weight_decay=0.1),
}


@pytest.mark.parametrize("make", SINGA.values(), ids=SINGA)
def test_singa(make, simulation):
    def pairs_on(device):
        columns = [[tensor.from_numpy(a.asnumpy(), device) for a in arrays(NAMES, mx.cpu(), seed)] for seed in (0, 1)]
        for name, param in zip(NAMES, columns[0], strict=True):
            param.name = name
        return list(zip(*columns, strict=True))

    found, expected = pairs_on(singa.device.create_cuda_gpu()), pairs_on(singa.device.get_default_device())[:9]
    together, in_turn = (make(opt.ExponentialDecay(0.1, 1, 0.5)) for _ in range(2))
    for counted in contextlib.nullcontext(), few_calls(simulation):
        with counted:
            together._apply_each(found)
        for pair in expected:
            in_turn.update(*pair)
        together.step(), in_turn.step()
    for (got, _), (want, _) in zip(found, expected, strict=False):
        check(tensor.to_numpy(got), tensor.to_numpy(want), tol=1e-4)
