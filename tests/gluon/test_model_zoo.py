"""The model zoo, against what was recorded from MXNet."""

import hashlib
import json

import pytest

import mxnet as mx
from mxnet import nd
from mxnet.gluon.model_zoo import model_store, vision
from tests.gluon import zoo_fingerprints as zoo
from tests.helpers import check

MXNET = json.loads(zoo.RECORDED.read_text())


@pytest.mark.parametrize("name", zoo.MODELS)
def test_names_order_graph_and_shapes_are_mxnets(name):
    assert zoo.structure(name) == MXNET[name]


@pytest.mark.parametrize("name", ["resnet18_v1", "resnet18_v2"])
def test_thumbnail_resnets_are_mxnets(name):
    assert zoo.structure(name, thumbnail=True, classes=10) == MXNET[f"{name} thumbnail"]


@pytest.mark.parametrize("name", zoo.RUN)
def test_scores_are_mxnets(name):
    check(zoo.scores(name), MXNET[f"{name} scores"], tol=1e-3)


def test_each_model_has_a_function_and_a_class_in_mxnets_module():
    assert type(vision.resnet34_v2().features[5][0]) is vision.resnet.BasicBlockV2
    assert type(vision.mobilenet_v2_0_75()).__module__ == "mxnet.gluon.model_zoo.vision.mobilenet"
    assert vision.mobilenet0_5().features[0].weight.shape[0] == 16
    assert vision.get_model("ResNet18_V1", classes=7).output.weight.shape == (7, 512)


def test_pretrained_weights_are_loaded_from_root(tmp_path, monkeypatch):
    net, image = vision.mobilenet0_25(), nd.random.uniform(shape=(1, 3, 32, 32))
    net.initialize(mx.init.Xavier(magnitude=6))
    expected = net(image)
    path = tmp_path / "models" / "mobilenet0.25-9f83e440.params"
    path.parent.mkdir()
    net.save_parameters(str(path))
    digest = hashlib.sha1(path.read_bytes()).hexdigest()
    path.rename(path.with_name(f"mobilenet0.25-{digest[:8]}.params"))
    monkeypatch.setitem(model_store._model_sha1, "mobilenet0.25", digest)
    loaded = vision.get_model("mobilenet0.25", pretrained=True, root=path.parent, ctx=mx.cpu(1))
    check(loaded(image.as_in_context(mx.cpu(1))), expected)
    monkeypatch.setenv("MXNET_HOME", str(tmp_path))
    check(vision.get_mobilenet(0.25, pretrained=True)(image), expected)


def test_purge_deletes_only_weights(tmp_path):
    for name in "a.params", "notes.txt":
        (tmp_path / name).touch()
    model_store.purge(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda root: vision.get_mobilenet_v2(0.3, pretrained=True, root=root), ValueError, "no pretrained weights"),
        (lambda _: vision.get_vgg(12), ValueError, "num_layers must be one of 11, 13, 16, 19, not 12"),
        (lambda _: vision.SqueezeNet(1.1), ValueError, "version must be one of '1.0', '1.1'"),
        (lambda _: vision.get_model("resnet19_v1"), ValueError, "no model named 'resnet19_v1'"),
        (lambda _: vision.get_resnet(3, 18), ValueError, "version 3"),
        (lambda _: vision.ResNetV1(vision.BasicBlockV1, [1, 1], [8, 8]), ValueError, "3 numbers of channels"),
    ],
)
def test_what_is_missing_is_named(call, error, says, tmp_path):
    with pytest.raises(error, match=says):
        call(tmp_path)
