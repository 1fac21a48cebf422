"""Sparse gradients and weights in executors, Gluon and optimizers. A fallback to dense would warn, and so fail."""

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, gluon, nd, sym
from tests.helpers import check

TWO = [mx.cpu(0), mx.cpu(1)]
FEATURES = np.array([[0, 2, 0, 0], [1, 0, 0, 3]], "float32")


@pytest.mark.parametrize("grad_req", ["write", "add"])
def test_an_executor_allocates_the_inferred_storage(grad_req):
    graph = sym.sparse.dot(sym.var("x", stype="csr"), sym.var("w", stype="row_sparse"))
    executor = graph.simple_bind(mx.cpu(), {"x": "null", "w": grad_req}, x=(2, 4), w=(4, 1))
    assert [array.stype for array in executor.arg_arrays] == ["csr", "row_sparse"]
    executor.arg_dict["w"][:] = 1
    for _ in range(2):
        check(executor.forward(is_train=True, x=nd.sparse.csr_matrix(FEATURES))[0], [[2], [4]])
        executor.backward(nd.ones((2, 1)))
    check(executor.grad_dict["w"].indices, [0, 1, 3])
    check(executor.grad_dict["w"].data, np.array([[1], [2], [3]]) * (2 if grad_req == "add" else 1))


def test_storage_types_can_be_given_at_binding():
    executor = (sym.var("x") * 2).simple_bind(mx.cpu(), stype_dict={"x": "csr"}, x=(2, 4))
    (out,) = executor.forward(x=FEATURES)
    assert out.stype == "csr"
    check(out, 2 * FEATURES)


def embedding(kind, contexts):
    if kind == "sparse weight":
        layer = gluon.contrib.nn.SparseEmbedding(5, 2, prefix="table_")
    else:
        layer = gluon.nn.Embedding(5, 2, sparse_grad=kind != "dense", prefix="table_")
        layer.hybridize(kind == "hybridized")
    layer.initialize(mx.init.One(), contexts)
    return layer


def step(layer, trainer, tokens):
    batches = gluon.utils.split_and_load(nd.array(tokens), layer.weight.list_ctx())
    with autograd.record():
        losses = [layer(batch).square() for batch in batches]
    autograd.backward(losses)
    trainer.step(1)
    return layer.weight._reduce().asnumpy()


@pytest.mark.parametrize("contexts", [TWO[:1], TWO])
@pytest.mark.parametrize("kind", ["sparse gradient", "hybridized", "sparse weight"])
@pytest.mark.parametrize(
    ("name", "settings"),
    [("sgd", {"momentum": 0.5, "wd": 0.5}), ("adam", {"wd": 0.5}), ("adagrad", {}), ("groupadagrad", {}), ("ftrl", {})],
)
def test_a_step_changes_only_the_rows_in_its_batch(name, settings, kind, contexts):
    sparse, dense = embedding(kind, contexts), embedding("dense", TWO[:1])
    trainers = [gluon.Trainer(layer.collect_params(), name, settings) for layer in (sparse, dense)]
    first = step(sparse, trainers[0], [1, 3, 3, 3])
    check(first[[1, 3]], step(dense, trainers[1], [1, 3, 3, 3])[[1, 3]])
    assert sparse.weight.list_grad()[0].stype == "row_sparse"
    if name != "ftrl" or kind == "sparse weight":  # FTRL is lazy only if the weight is row_sparse too.
        check(first[[0, 2, 4]], np.ones((3, 2)))
        assert np.flatnonzero(step(sparse, trainers[0], [0, 3])[:, 0] != first[:, 0]).tolist() == [0, 3]


def test_without_lazy_update_every_row_decays():
    layer = embedding("sparse gradient", TWO[:1])
    trainer = gluon.Trainer(layer.collect_params(), "sgd", {"learning_rate": 0.25, "wd": 1, "lazy_update": False})
    check(step(layer, trainer, [1])[:, 0], [0.75, 0.25, 0.75, 0.75, 0.75])


def test_a_sparse_weight_is_read_by_rows_on_every_context():
    weight = gluon.Parameter("w", shape=(4, 2), stype="row_sparse", grad_stype="row_sparse")
    weight.initialize(ctx=TWO)
    with pytest.raises(RuntimeError, match="Trainer"):
        weight.row_sparse_data(nd.zeros(1))
    trainer = gluon.Trainer([weight], "sgd")
    weight.set_data(FEATURES.T)
    for rows, context in zip(weight.list_row_sparse_data(nd.array([3, 0, 3])), TWO, strict=True):
        assert rows.context == context
        check(rows.indices, [0, 3])
        check(rows.data, [[0, 1], [0, 3]])
    with pytest.raises(RuntimeError, match="row_sparse_data"):
        weight.data()
    with pytest.raises(RuntimeError, match="only one Trainer"):
        gluon.Trainer([weight], "sgd")
    assert weight._trainer is trainer


def test_training_a_sparse_weight_resumes_from_files(tmp_path):
    old, new = embedding("sparse weight", TWO), embedding("sparse weight", TWO[:1])
    first, second = (gluon.Trainer(layer.collect_params(), "adam") for layer in (old, new))
    step(old, first, [1, 3])
    old.save_parameters(tmp_path / "params")
    first.save_states(tmp_path / "states")
    assert nd.load(tmp_path / "params")["weight"].stype == "row_sparse"
    new.load_parameters(tmp_path / "params")
    second.load_states(tmp_path / "states")
    check(step(new, second, [3, 4]), step(old, first, [3, 4]), tol=1e-7)


def test_sparse_gradients_accumulate_and_are_clipped_and_cleared():
    layer = embedding("sparse gradient", TWO[:1])
    layer.weight.grad_req = "add"
    for tokens in [1, 1, 4], [1, 1, 4, 4]:
        with autograd.record():
            layer(nd.array(tokens)).backward(nd.array([[1, 0]] * len(tokens)))
    assert gluon.utils.clip_global_norm([layer.weight.grad()], 1) == pytest.approx(5)
    check(layer.weight.grad().data, [[0.8, 0], [0.6, 0]])
    layer.collect_params().zero_grad()
    assert layer.weight.grad().data.size == 0
