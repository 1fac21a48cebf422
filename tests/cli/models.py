"""Small checkpoints, saved as MXNet programs save them."""

import json
from pathlib import Path

import mxnet as mx
from mxnet import nd, sym


def save(symbol, prefix, epoch=0, **shapes):
    """Save a graph with random weights, and return an executor that has them. `shapes` are the inputs'."""
    executor = symbol.simple_bind(mx.cpu(), **shapes)
    weights = {name: array for name, array in executor.arg_dict.items() if name not in shapes}
    for array in weights.values():
        array[:] = nd.random.normal(0, 0.3, array.shape)
    for array in executor.aux_dict.values():
        array[:] = 1
    mx.model.save_checkpoint(prefix, epoch, symbol, weights, executor.aux_dict)
    return executor


def classifier(prefix="net", epoch=0):
    """It takes 3x8x8 images, and gives four scores."""
    hidden = sym.Convolution(sym.var("data"), kernel=(3, 3), num_filter=2, name="conv")
    hidden = sym.Activation(sym.BatchNorm(hidden, name="norm"), act_type="relu", name="relu")
    scores = sym.SoftmaxOutput(sym.FullyConnected(hidden, num_hidden=4, name="dense"), name="softmax")
    return save(scores, prefix, epoch, data=(1, 3, 8, 8), softmax_label=(1,))


def rename_operator(prefix, old, new):
    path = Path(f"{prefix}-symbol.json")
    path.write_text(path.read_text().replace(f'"op": "{old}"', f'"op": {json.dumps(new)}'))
