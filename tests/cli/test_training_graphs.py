"""Checkpoints that hold their losses, inner layers as outputs, and the shapes that weights allow."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import mxnet as mx
import relight as package
from mxnet import nd, sym
from relight._apps.tools.checkpoints import Checkpoint
from tests.cli.models import classifier, rename_operator, save


def dense(data, width, name, **settings):
    return sym.FullyConnected(data, num_hidden=width, name=name, **settings)


def conv(data, filters=2, name=None, kernel=(1, 1), **settings):
    return sym.Convolution(data, kernel=kernel, num_filter=filters, name=name, **settings)


def line_reader(with_prediction=True):
    scores = dense(sym.var("data"), 5, "scores", flatten=False)
    loss = sym.MakeLoss(sym.CTCLoss(sym.swapaxes(scores, 0, 1, name="steps"), sym.var("label")))
    graph = sym.Group([sym.BlockGrad(sym.softmax(scores), name="kept"), loss]) if with_prediction else loss
    return graph, {"data": (1, 6, 4), "label": (1, 2)}, ["kept" if with_prediction else "steps"]


def detector():
    features = conv(sym.var("data"))
    anchors = sym.contrib.MultiBoxPrior(features, sizes=[0.5])
    classes, boxes = conv(features, 3).reshape((0, 3, -1)), conv(features, 4).transpose((0, 2, 3, 1)).flatten()
    target, mask, kinds = sym.contrib.MultiBoxTarget(anchors, sym.var("label"), classes)
    scores = sym.SoftmaxOutput(classes, kinds, multi_output=True, name="cls_prob")
    found = sym.MakeLoss(sym.contrib.MultiBoxDetection(scores, boxes, anchors), grad_scale=0, name="det_out")
    outputs = [scores, sym.MakeLoss(sym.smooth_l1(mask * (boxes - target), scalar=1)), sym.MakeLoss(kinds), found]
    return sym.Group(outputs), {"data": (1, 3, 4, 4), "label": (1, 1, 5)}, ["cls_prob", "det_out"]


def two_tasks():
    hidden = dense(sym.var("data"), 4, "hidden")
    error = sym.var("bbox_weight") * (dense(hidden, 2, "boxes") - sym.var("wanted"))
    graph = sym.Group([sym.SoftmaxOutput(dense(hidden, 3, "kinds"), name="softmax"), sym.MakeLoss(error.square())])
    return graph, {"data": (1, 3), "bbox_weight": (1, 2), "wanted": (1, 2), "softmax_label": (1,)}, ["softmax", "boxes"]


def margin_loss():
    embedding, label = dense(sym.var("data"), 4, "fc1"), sym.var("softmax_label")
    scores = sym.SoftmaxOutput(dense(embedding, 3, "fc7") - label.one_hot(3), label)
    graph = sym.Group([sym.BlockGrad(embedding, name="embedding"), scores])
    return graph, {"data": (1, 3), "softmax_label": (1,)}, ["embedding", "fc7"]


def cross_entropy(both_sides=False):
    p, y = sym.sigmoid(dense(sym.var("x"), 2, "fc"), name="p"), sym.var("y")
    loss = y * sym.log(p + 1e-8) + ((1 - y) * sym.log(1 - p) if both_sides else 0)
    return sym.make_loss(-loss), {"x": (1, 3), "y": (1, 2)}, ["p"]


def weighted_rows():
    found = dense(sym.var("data"), 1, "fc0")
    loss = sym.MakeLoss(sym.var("out_weight") * (found - sym.var("out_label")).abs())
    shapes = {"data": (1, 3), "out_weight": (1, 1), "out_label": (1, 1)}
    return sym.Group([sym.BlockGrad(found, name="score"), loss]), shapes, ["score"]


def autoencoder():
    graph = sym.LinearRegressionOutput(dense(x := sym.var("x"), 3, "fc"), x, name="copy")
    return graph, {"x": (1, 3)}, ["copy"]


@pytest.mark.parametrize(
    "make",
    [
        *(line_reader, detector, two_tasks, margin_loss, cross_entropy, weighted_rows, autoencoder),
        *(lambda: line_reader(False), lambda: cross_entropy(True)),
    ],
)
def test_what_needs_a_label_is_cut_off(relight, make):
    graph, shapes, kept = make()
    executor, name = save(graph, "net", **shapes), next(iter(shapes))
    executor.arg_dict[name][:] = batch = np.random.rand(*shapes[name]).astype("f4")
    np.save("x.npy", batch)
    result = relight("predict", "net", "x.npy", "-o", "y.npz")
    assert ("were cut off" in result.err) == (len(shapes) > 1)
    predictions = sym.Group([graph.get_internals()[f"{each}_output"] for each in kept])
    expected = predictions.eval(**{key: executor.arg_dict[key] for key in predictions.list_arguments()})
    from_torch = package.to_torch("net").eval()(torch.from_numpy(batch))
    with np.load("y.npz") as found:
        assert list(found) == predictions.list_outputs()
        for each, tensor, wanted in zip(
            found.values(), from_torch if kept[1:] else [from_torch], expected, strict=True
        ):
            assert_allclose(each, wanted.asnumpy(), atol=1e-5)
            assert_allclose(tensor.detach(), each, atol=1e-5)


def test_a_loss_is_still_there_for_those_who_ask(relight):
    graph, shapes, _ = cross_entropy()
    (expected,) = save(graph, "net", **shapes).forward(x=nd.ones((1, 3)), y=nd.ones((1, 2)))
    assert_allclose(package.to_torch("net")(torch.ones(1, 3), torch.ones(1, 2)).detach(), expected.asnumpy(), 1e-5)
    np.savez("both.npz", x=np.ones((1, 3)), y=np.ones((1, 2)))
    (found,) = relight("predict", "net", "both.npz", "--output", graph.name, "--json").json[0]["outputs"]
    assert_allclose(found["values"], expected.asnumpy(), 1e-5)
    assert "Cut off     the layers that need y\n" in relight("inspect", "net").out


def test_a_second_input_that_is_named_like_a_label_stays(relight):
    both = sym.concat(sym.var("noise"), sym.var("label"))
    save(sym.SoftmaxOutput(dense(both, 2, "fc"), name="is"), "net", noise=(1, 2), label=(1, 2), is_label=(1,))
    roles = {each["name"]: each["role"] for each in relight("inspect", "net", "--json").json["inputs"]}
    assert roles == {"noise": "data", "label": "data", "is_label": "label"}


def test_data_is_not_taken_for_a_label(relight):
    found = dense(sym.var("unlabeled"), 2, "a") + dense(sym.var("x"), 2, "b")
    save(sym.MakeLoss(found - sym.var("y")), "net", unlabeled=(1, 2), x=(1, 2), y=(1, 2))
    assert "need y are for training" in relight("inspect", "net").err
    scaled = sym.MakeLoss(found * sym.var("scale"), grad_scale=0)
    graph = sym.Group([scaled, sym.MakeLoss(found - sym.var("y"))])
    save(graph, "net", unlabeled=(1, 2), x=(1, 2), y=(1, 2), scale=(1, 2))
    assert "need y are for training" in relight("inspect", "net").err


def test_a_loss_that_relight_lacks_is_cut_off_too(relight):
    classifier()
    rename_operator("net", "SoftmaxOutput", "WarpCTC")
    assert "That leaves dense_output." in relight("bench", "net", "--runs", "1").err
    assert package.to_torch("net").eval()(torch.ones(1, 3, 8, 8)).shape == (1, 4)


def test_convert_drops_a_ctc_head(relight):
    graph, shapes, _ = line_reader()
    save(graph, "net", **shapes)
    assert "kept_output" in relight("convert", "net", "--input", "data=1,6,4", "-o", "net.pt2").out


def test_any_layer_can_be_the_output(relight):
    executor = classifier()
    np.save("x.npy", batch := np.random.randn(1, 3, 8, 8))
    words = "predict", "net", "x.npy", "--json", "--output"
    first, second = relight(*words, "relu", "--output", "dense_output").json[0]["outputs"]
    assert (first["shape"], second["top"]) == ([1, 2, 6, 6], None)
    assert_allclose(nd.softmax(nd.array(second["values"])).asnumpy(), executor.forward(data=batch)[0].asnumpy(), 1e-4)
    assert "Did you mean dense" in relight(*words, "dens").error
    assert "write -o dense_output.npy" in relight(*words, "dense_output.npy").error
    assert "write -o net.onnx" in relight("convert", "net", "--output", "net.onnx").error


def pooled(data, times):
    for _ in range(times):
        data = sym.Pooling(conv(data, kernel=(3, 3), pad=(1, 1)), kernel=(2, 2), stride=(2, 2))
    return data


def machine(x):
    factors, linear = sym.var("v_weight", shape=(37, 2)), sym.var("w_weight", shape=(37, 1), stype="row_sparse")
    return sym.dot(x, linear) + sym.dot(x, factors).square().sum(1, keepdims=True)


NETWORKS = {
    "linear": (lambda x: machine(x), (1, 37)),
    "sparse": (lambda x: machine(sym.var("data", stype="csr")), (1, 37)),
    "transposed": (lambda x: sym.dot(x, sym.var("w_weight", shape=(5, 300)).transpose()), (1, 300)),
    "scaled": (lambda x: sym.broadcast_mul(x, sym.var("w_weight", shape=(1, 300))), (1, 300)),
    "large": (lambda x: dense(pooled(x, 5), 2, "fc"), (1, 3, 608, 608)),
    "wide": (lambda x: dense(pooled(x, 4), 2, "fc"), (1, 1, 32, 272)),
    "sound": (lambda x: dense(conv(x, kernel=(9,), stride=(4,)), 2, "fc"), (1, 1, 8000)),
    "rows": (lambda x: dense(conv(x.reshape((-1, 1, 28, 28))), 2, "fc"), (1, 784)),
    "upsampling": (lambda x: sym.Deconvolution(x, kernel=(2, 2), num_filter=3), (1, 7, 1, 1)),
    "words": (lambda x: dense(sym.Embedding(x, input_dim=3, output_dim=2), 2, "fc"), (1, 700)),
    "recurrent": (lambda x: mx.rnn.FusedRNNCell(2).unroll(1, x, layout="TNC", merge_outputs=True)[0], (1, 1, 3000)),
}


@pytest.mark.filterwarnings("ignore:dot has no kernel")
@pytest.mark.parametrize("name", NETWORKS)
def test_a_shape_that_fits_is_found(relight, name):
    make, shape = NETWORKS[name]
    save(make(sym.var("data")), "net", data=shape)
    result = relight("bench", "net", "--runs", "1", "--json")
    assert result.status == 0, result.err
    assert ("the weights fix" in result.err) == (len(shape) == 2 and name != "rows")


def test_inputs_of_different_widths(relight):
    save(dense(sym.var("user"), 2, "a") + dense(sym.var("item"), 2, "b"), "net", user=(1, 13), item=(1, 26))
    assert "the weights fix the input's width, so this is for --input user=1,13 --input item=1,26." in (
        relight("inspect", "net").err
    )


def test_a_search_takes_few_tries_and_advises_nothing_that_does_not_fit(relight, monkeypatch):
    tries, infer_on = [], Checkpoint.infer_on
    monkeypatch.setattr(Checkpoint, "infer_on", lambda *args: tries.append(1) or infer_on(*args))
    save(dense(pooled(sym.var("data"), 2), 2, "fc"), "net", data=(1, 3, 180, 180))
    assert "--input data=1,3,180,180" in relight("inspect", "net").err
    assert len(tries) < 40
    save(conv(sym.var("data") + sym.ones((2, 3, 5, 7))), "odd", data=(2, 3, 5, 7))
    assert "It does take" not in relight("bench", "odd", "--input", "1,3,5,5").error
