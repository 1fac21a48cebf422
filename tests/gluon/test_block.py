import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mxnet as mx
from mxnet import nd
from mxnet.gluon import Block, nn
from tests.helpers import check

X = [[1, 2]]


def network(prefix=None, init=None, last=1):
    net = nn.HybridSequential(prefix=prefix)
    with net.name_scope():
        net.add(nn.Dense(3, "relu"), nn.Dense(last, in_units=3))
    if init:
        net.initialize(mx.init.Constant(init))
        net(nd.array(X))
    return net


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "net.params")


def test_names_are_numbered_within_each_scope():
    assert list(network().collect_params(".*weight")) == [f"hybridsequential0_dense{n}_weight" for n in (0, 1)]
    assert [layer.name for layer in network("")] == ["dense0", "dense1"]
    assert nn.Dense(1).name == "dense2"


def test_a_scope_belongs_to_its_thread():
    with Block("outer_").name_scope(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(nn.Dense, 1).result().name == "dense0"
        assert nn.Dense(1).name == "outer_dense0"


def test_hooks_run_until_they_are_detached():
    net, seen = network(init=1), []
    once = net.register_forward_pre_hook(lambda *_: (seen.append("before"), once.detach()))
    with net.register_forward_hook(lambda block, inputs, output: seen.append(output.asscalar())):
        net(nd.array(X))
    net(nd.array(X))
    assert seen == ["before", 9]


def test_mistakes_in_building_are_reported():
    block = Block()
    block.layer = nn.Dense(1)
    with pytest.raises(TypeError):
        block.layer = None
    block.layers = [nn.Dense(1)]
    with pytest.warns(UserWarning, match="unregistered container"):
        block.collect_params()
    with pytest.raises(ValueError, match="HybridSequential"):
        network().add(block)


def test_summary_counts_shared_parameters(capsys):
    net = nn.Sequential()
    net.add(*[nn.Dense(2)] * 2)
    net.initialize()
    net.summary(nd.array(X))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"Dense-2 (1, 2) 6", "Total params: 12", "Unique parameters in model: 6"} <= set(lines)


def test_both_namings_load_under_another_prefix(path):
    saved = network("old_", init=1)
    for save, key in (saved.save_parameters, "0.weight"), (lambda p: saved.collect_params().save(p, "old_"), None):
        save(path)
        assert next(iter(nd.load(path))) == (key or "dense0_weight")
        net = network("new_")
        net.load_parameters(path)
        check(net(nd.array(X)), [[9]])


def test_a_flat_block_loads_its_own_file_whatever_its_attributes_are_called(path):
    block = Block()
    block.w = block.params.get("weight", shape=1, init="ones")
    block.initialize()
    block.save_parameters(path)
    block.w.set_data([5])
    block.load_parameters(path)
    check(block.w.data(), [1])


@pytest.mark.parametrize(
    ("change", "error", "option"),
    [
        (lambda saved: saved.pop("1.bias"), AssertionError, "allow_missing"),
        (lambda saved: saved.update({"2.bias": nd.ones(1)}), ValueError, "ignore_extra"),
        (lambda saved: saved.update({"1.bias": nd.zeros(1, dtype="float16")}), AssertionError, "cast_dtype"),
        (lambda saved: saved.update({"1.bias": nd.ones(4)}), AssertionError, None),
    ],
)
def test_a_failed_load_changes_nothing(path, change, error, option):
    network(init=2).save_parameters(path)
    saved = nd.load(path)
    change(saved)
    nd.save(path, saved)
    net = network(init=1)
    with pytest.raises(error):
        net.load_parameters(path)
    check(net(nd.array(X)), [[9]])
    if option:
        net.load_parameters(path, **{option: True})
        check(net(nd.array(X)), [[36]])


def test_a_shared_parameter_can_be_saved_once(path):
    net = nn.Sequential()
    net.add(*[nn.Dense(2, use_bias=False, in_units=2)] * 2)
    net.initialize()
    net.save_parameters(path, deduplicate=True)
    assert list(nd.load(path)) == ["1.weight"]
    net.load_parameters(path)


def test_save_and_load_carry_the_graph(path):
    saved, net = network(init=1), network()
    saved.hybridize()
    saved(nd.array(X))
    saved.save(path)
    net.load(path)
    assert net._active
    check(net(nd.array(X)), [[9]])
    with pytest.raises(mx.MXNetError, match="built like this one"):
        nn.Dense(1).load(path)


def test_a_dropped_block_is_freed_at_once():
    net = network(init=1)
    net.hybridize()
    with mx.autograd.record():
        net(nd.array(X)).backward()
    references = [weakref.ref(each) for each in (net, net[0], net[0].weight, net[0].weight.data())]
    gc.disable()
    try:
        del net
        assert [reference() for reference in references] == [None] * 4
    finally:
        gc.enable()


def test_load_finds_children_whose_keys_were_made_from_their_names(tmp_path):
    def build():
        net, layer = nn.HybridSequential(), nn.Dense(2, in_units=3)
        net.register_child(layer, layer.name)
        return net

    saved, loaded, x = build(), build(), nd.ones((1, 3))
    saved.initialize()
    saved.save(tmp_path / "net")
    keys = list(loaded._children)
    loaded.load(tmp_path / "net")
    check(loaded(x), saved(x))
    assert list(loaded._children) == keys


def test_a_numpy_input_is_named():
    with pytest.raises(ValueError, match=r"but are \(numpy.ndarray\)"):
        mx.gluon.nn.Dense(1)(np.ones((1, 1)))
