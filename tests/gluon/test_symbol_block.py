import numpy as np
import pytest

import mxnet as mx
from mxnet import nd, sym
from mxnet.gluon import HybridBlock, SymbolBlock, nn
from tests.helpers import check


def exported(folder, dtype="float32"):
    net = nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(nn.Dense(3, use_bias=False), nn.BatchNorm())
    net.cast(dtype)
    net.initialize()
    net.hybridize()
    x = nd.array(np.random.randn(2, 4), dtype=dtype)
    y = net(x)
    net.export(folder / "net")
    return SymbolBlock.imports(folder / "net-symbol.json", "data", folder / "net-0000.params"), x, y


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_an_import_keeps_values_and_dtypes(tmp_path, dtype):
    block, x, y = exported(tmp_path, dtype)
    check(block(x), y, dtype)
    assert block.params["net_batchnorm0_running_var"].grad_req == "null"


def test_an_import_can_be_exported_and_saved_before_it_runs(tmp_path):
    block, x, y = exported(tmp_path)
    block.export(tmp_path / "again")
    assert (tmp_path / "again-0000.params").read_bytes() == (tmp_path / "net-0000.params").read_bytes()
    block.save_parameters(tmp_path / "own.params")
    block.initialize(mx.init.Zero(), force_reinit=True)
    block.load_parameters(tmp_path / "own.params")
    check(block(x), y)


def test_batch_norm_stays_float32(tmp_path):
    block, x, y = exported(tmp_path)
    block.cast("float16")
    assert [param.data().dtype for param in block.params.values()] == [np.float16] + [np.float32] * 4
    check(block(x.astype("float16")), y, "float16", tol=1e-2)


def test_an_inner_layer_shares_the_parameters():
    net, data = nn.Dense(2, "relu"), sym.var("data")
    net.initialize(mx.init.Constant(-1))
    block = SymbolBlock(net(data).get_internals()["dense0_fwd_output"], data, net.collect_params())
    check(block(nd.ones((1, 3))), [[-3, -3]])
    assert net.weight.data().shape == (2, 3)


@pytest.mark.parametrize("active", [False, True])
def test_a_parent_infers_its_shapes_through_a_symbol_block(active):
    class Head(HybridBlock):
        def __init__(self):
            super().__init__()
            data = sym.var("x")
            self.body = SymbolBlock(sym.FullyConnected(data, num_hidden=2, no_bias=True), data)
            self.shift = self.params.get("shift", shape=(0, 0), allow_deferred_init=True)

        def hybrid_forward(self, F, x, shift):
            return self.body(x) + self.body(x * 2) + shift

    net = Head()
    net.initialize(mx.init.One())
    net.hybridize(active)
    check(net(nd.ones((1, 3))), [[10, 10]])


def test_inputs_must_be_variables():
    data = sym.var("data") * 2
    with pytest.raises(AssertionError, match="variables"):
        SymbolBlock(data + 1, data)
