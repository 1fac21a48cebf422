"""What weight files and exported graphs depend on in each model of the zoo.

Run this under real MXNet 1.9.1 to record it: python -m tests.gluon.zoo_fingerprints
"""

import json
import zlib
from pathlib import Path

import numpy as np

import mxnet as mx
from mxnet.gluon.model_zoo import vision

RECORDED = Path(__file__).with_suffix(".json")
MODELS = [
    *(f"resnet{depth}_v{version}" for version in (1, 2) for depth in (18, 34, 50, 101, 152)),
    *(f"mobilenet{version}{size}" for version in ("", "v2_") for size in (0.25, 0.5, 0.75, 1.0)),
    *(f"vgg{depth}{norm}" for depth in (11, 13, 16, 19) for norm in ("", "_bn")),
    *(f"densenet{depth}" for depth in (121, 161, 169, 201)),
    *("alexnet", "inceptionv3", "squeezenet1.0", "squeezenet1.1"),
]
RUN = ["resnet18_v1", "resnet18_v2", "resnet50_v1", "mobilenet0.25", "mobilenetv2_0.25"]
RUN += ["alexnet", "vgg11_bn", "densenet121", "inceptionv3", "squeezenet1.0", "squeezenet1.1"]
# The least sides of an image, for the families that have one.
SIDES = {"alexnet": 64, "densenet": 224, "inception": 299, "squeezenet": 224}


def side_for(name, default):
    return next((side for family, side in SIDES.items() if name.startswith(family)), default)


def structure(name, **kwargs):
    """Return a checksum of each list of names, in its order."""
    with mx.name.NameManager():
        net = vision.get_model(name, **kwargs)
        graph = net(mx.sym.var("data"))
    nodes = json.loads(graph.tojson())["nodes"]
    lists = {
        "parameters": [(key, each.shape, each.grad_req) for key, each in net.collect_params().items()],
        "saved names": [(key, each.name) for key, each in net._collect_params_with_prefix().items()],
        "nodes": [(node["op"], node["name"], [entry[:2] for entry in node["inputs"]]) for node in nodes],
        "shapes": graph.get_internals().infer_shape(data=(2, 3, *[side_for(name, 64)] * 2))[1],
    }
    return {key: zlib.crc32(json.dumps(values).encode()) for key, values in lists.items()}


def scores(name):
    """Return the output for an image, with weights that depend only on their names and shapes."""
    net = vision.get_model(name, classes=4)
    image = mx.nd.array(np.random.RandomState(0).uniform(-1, 1, (1, 3, *[side_for(name, 40)] * 2)))
    net.infer_shape(image)
    net.initialize(mx.init.Zero())
    for key, parameter in net._collect_params_with_prefix().items():
        noise = np.resize(np.random.RandomState(zlib.crc32(key.encode())).uniform(-1, 1, 10007), parameter.shape)
        scale = np.sqrt(4 / noise[0].size) if key.endswith("weight") else 0.1
        parameter.set_data(mx.nd.array(noise * scale + key.endswith(("gamma", "running_var"))))
    net.hybridize()
    return net(image).asnumpy()[0].tolist()


if __name__ == "__main__":
    found = {name: structure(name) for name in MODELS}
    found |= {f"{name} thumbnail": structure(name, thumbnail=True, classes=10) for name in RUN[:2]}
    found |= {f"{name} scores": scores(name) for name in RUN}
    RECORDED.write_text("{\n" + ",\n".join(f' "{key}": {json.dumps(value)}' for key, value in found.items()) + "\n}\n")
