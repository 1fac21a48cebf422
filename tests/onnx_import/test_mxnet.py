"""ONNX files as symbols and as blocks."""

import pickle

import numpy as np
import onnx
import pytest

import mxnet as mx
from mxnet import autograd, gluon, nd, sym
from mxnet.contrib.onnx.onnx2mx.import_model import import_model
from tests.onnx_import.helpers import encoder_layer, parsed, tokens
from tests.singa.onnx_helpers import assert_same, floats, in_runtime


@pytest.fixture
def saved(tmp_path):
    def save(model):
        onnx.save(model, tmp_path / "m.onnx")
        return str(tmp_path / "m.onnx")

    return save


@pytest.fixture
def cnn():
    text = """(float[n,2,4,4] data, float[3,2,3,3] w) => (float[n,5] y) {
        [conv] a = Conv<pads=[1,1,1,1]>(data, w)  [norm] b = BatchNormalization(a, scale, bias, mean, var)
        [flat] c = Flatten(b)  y = Gemm<transB=1>(c, dense) }"""
    vectors = {name: floats(3) + 2 for name in ("scale", "bias", "mean", "var")}
    return parsed(text, 11, w=floats(3, 2, 3, 3), dense=floats(5, 48), **vectors)


def arrays(values):
    return [nd.array(each, dtype=each.dtype) for each in values]


def test_a_file_becomes_a_symbol_and_its_parameters(cnn, saved):
    graph, arguments, states = mx.contrib.onnx.import_model(saved(cnn))
    assert graph.list_arguments() == ["data", "w", "scale", "bias", "dense"] == ["data", *arguments]
    assert graph.list_auxiliary_states() == ["mean", "var"] == list(states)
    assert graph.infer_shape(data=(7, 2, 4, 4))[1] == [(7, 5)]
    assert graph.get_internals()["flat_output"].infer_shape(data=(7, 2, 4, 4))[1] == [(7, 48)]
    x = floats(2, 2, 4, 4)
    executor = graph.bind(mx.cpu(), {**arguments, "data": nd.array(x)}, aux_states=states)
    assert_same([executor.forward()[0].asnumpy()], in_runtime(cnn, [x]))


def test_a_module_trains_it_under_a_new_loss(cnn, saved):
    graph, arguments, states = import_model(saved(cnn))
    module = mx.mod.Module(sym.SoftmaxOutput(graph, name="softmax"))
    data = mx.io.NDArrayIter(floats(10, 2, 4, 4), np.arange(10) % 5, 10)
    module.fit(data, arg_params=arguments, aux_params=states, num_epoch=40, optimizer_params={"learning_rate": 0.1})
    assert module.score(data, "acc")[0][1] == 1
    assert not np.allclose(module.get_params()[1]["mean"].asnumpy(), import_model(saved(cnn))[2]["mean"].asnumpy())


def test_shapes_and_types_are_inferred_through_computed_shapes(saved):
    graph, arguments, _ = import_model(saved(model := encoder_layer()))
    assert graph.infer_shape(ids=(3, 7), mask=(3, 7))[1] == [(3, 7, 16)]
    assert graph.infer_type()[1] == [np.float32]
    inputs = tokens(3, 7)
    for twin in sym.load_json(graph.tojson()), pickle.loads(pickle.dumps(graph)):
        executor = twin.simple_bind(mx.cpu(), "null", ids=(3, 7), mask=(3, 7))
        executor.copy_params_from(arguments)
        (found,) = executor.forward(**dict(zip(["ids", "mask"], arrays(inputs), strict=True)))
        assert_same([found.asnumpy()], in_runtime(model, inputs))


def test_a_block_runs_trains_and_is_exported(saved, tmp_path):
    block, inputs = mx.contrib.onnx.import_to_gluon(saved(model := encoder_layer()), mx.cpu()), tokens(2, 6)
    assert_same([block(*arrays(inputs)).asnumpy()], in_runtime(model, inputs))
    trainer, losses = gluon.Trainer(block.collect_params(), "sgd", {"learning_rate": 0.5}), []
    for _ in range(5):
        with autograd.record():
            loss = (block(*arrays(inputs)) ** 2).mean()
        loss.backward()
        trainer.step(1)
        losses.append(loss.asscalar())
    assert losses[-1] < 0.9 * losses[0]
    block.export(str(tmp_path / "tuned"))
    again = gluon.SymbolBlock.imports(tmp_path / "tuned-symbol.json", ["ids", "mask"], tmp_path / "tuned-0000.params")
    inputs = arrays(tokens(3, 9))
    assert_same([again(*inputs).asnumpy()], [block(*inputs).asnumpy()])


def test_masks_and_tables_of_integers_are_not_trained(saved):
    text = "(float[100] x) => (float[100] y) { a = Gather(x, order)  b = Mul(a, w)  y = Add(b, mask) }"
    model = parsed(text, order=np.arange(100)[::-1], w=floats(100), mask=np.full(100, -np.inf, np.float32))
    parameters = mx.contrib.onnx.import_to_gluon(saved(model), mx.cpu()).collect_params()
    found = {name: (each.grad_req, each.data().dtype) for name, each in parameters.items()}
    assert found == {"order": ("null", np.int64), "w": ("write", np.float32), "mask": ("null", np.float32)}


def test_an_exported_model_comes_back(tmp_path):
    path = mx.onnx.export_model(sym.relu(sym.var("data")), {}, [(2, 3)], np.float32, str(tmp_path / "m.onnx"))
    x = floats(2, 3)
    assert_same([import_model(path)[0].eval(data=nd.array(x))[0].asnumpy()], [np.maximum(x, 0)])


def test_an_imported_model_is_exported_for_one_shape(saved, tmp_path):
    graph, arguments, _ = import_model(saved(model := encoder_layer()))
    path, inputs = str(tmp_path / "again.onnx"), tokens(2, 6)
    with pytest.warns(UserWarning, match="converts for one shape"):
        varying = {"dynamic": True, "dynamic_input_shapes": [(None, 6)] * 2}
        mx.onnx.export_model(graph, arguments, [(2, 6)] * 2, np.int64, path, **varying)
    assert_same(in_runtime(onnx.load(path), inputs), in_runtime(model, inputs))


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("_onnx_Flatten", "_onnx_Fold", "'Fold' is not supported"),
        (r"\"transB\": 1", r"\"colour\": 1", "'colour' is not supported"),
        (r"{\"transB\": 1}", "[", "Gemm.*do not suit"),
        ('"output_types": "float32"', '"output_types": "object"', "'object' is not supported"),
    ],
)
def test_a_damaged_symbol_of_an_imported_model(cnn, saved, old, new, says):
    text = import_model(saved(cnn))[0].tojson().replace(old, new)
    with pytest.raises(mx.MXNetError, match=says):
        sym.load_json(text).simple_bind(mx.cpu(), data=(1, 2, 4, 4))
