"""Exporting the operators that take many nodes: losses, and the fused recurrent network."""

import math
from collections.abc import Iterator

import numpy as np

from relight._engine.onnx import ONNX_CELLS
from relight._engine.operators import GATES, Network
from singa import autograd
from singa.sonnx._export_rules import Site, exports
from singa.sonnx._writer import Edge


def _mean(site: Site, terms: Edge, count: int) -> Edge:
    return site.node("Div", site.node("ReduceSum", site.node("Reshape", terms, [-1])), max(count, 1))


def _target(site: Site) -> Edge:
    """Return the target in the dtype and the shape of the input."""
    op_type = "Reshape" if site.step.t.Size() == math.prod(site.shapes[0]) else "Expand"
    return site.node(op_type, site.cast(site.held(site.step.t), site.dtype), site.shapes[0])


def _class_weights(site: Site, normalize: bool) -> Edge:
    (rows, classes), target = site.shapes[0], site.step.t
    if target.Size() == rows and (classes > 1 or target.shape() != site.shapes[0]):
        numbers = site.node("Reshape", site.indices(site.held(target)), [-1, 1])
        return site.cast(site.node("Equal", numbers, list(range(classes)), dtype=bool), site.dtype)
    weights = _target(site)
    return site.node("Div", weights, site.node("ReduceSum", weights, axes=[1])) if normalize else weights


@exports(autograd.SoftMaxCrossEntropy, autograd.CrossEntropy)
def _cross_entropy(site: Site) -> Edge:
    of_scores = isinstance(site.step, autograd.SoftMaxCrossEntropy)
    weights = _class_weights(site, of_scores)
    logarithms = site.node("LogSoftmax" if of_scores else "Log", *site.floats())
    # A class that is ruled out has a logarithm of -inf, which its weight of 0 would turn into NaN.
    logarithms = site.node("Where", site.cast(weights, bool), logarithms, weights, dtype=site.dtype)
    return site.node("Neg", _mean(site, site.node("Mul", weights, logarithms), site.shapes[0][0]))


@exports(autograd.BinaryCrossEntropy)
def _binary_cross_entropy(site: Site) -> Edge:
    node, (x,), target, one = site.node, site.floats(), _target(site), site.writer.constant(1, site.dtype)
    sides = (target, x), (node("Sub", one, target), node("Sub", one, x))
    terms = [node("Mul", weight, node("Log", node("Add", chance, 1e-4))) for weight, chance in sides]
    return node("Neg", _mean(site, node("Add", *terms), site.shapes[0][0]))


@exports(autograd.MeanSquareError)
def _mean_square_error(site: Site) -> Edge:
    error = site.node("Sub", *site.floats(), _target(site))
    return _mean(site, site.node("Mul", error, error), math.prod(site.shapes[0]))


@exports(autograd.RankingLoss)
def _ranking_loss(site: Site) -> Edge:
    positive, negative = site.floats()
    shortfall = site.node("Add", site.node("Sub", negative, positive), site.step.M)
    return _mean(site, site.node("Relu", shortfall), site.shapes[0][0])


def _unpacked(site: Site, network: Network, packed: Edge) -> Iterator[list[Edge]]:
    """Yield W, R and B for each layer. They are cut from the one parameter, so that it stays one when imported."""
    node, size, count = site.node, network.state_size, network.directions
    gates, order = GATES[network.mode], ONNX_CELLS[network.mode].gate_order
    widths = [site.shapes[0][2]] + [network.output_size] * (network.num_layers - 1)
    matrices = [count * gates * size * (width + size) for width in widths]
    parts = matrices + [count * 2 * gates * size] * len(widths)
    pieces = site.writer.several("Split", [packed], len(parts), split=parts)

    def reordered(x: Edge, stack: int, shape: list[int]) -> Edge:
        return node("Reshape", node("Gather", node("Reshape", x, [stack, gates, -1]), order, axis=1), shape)

    for width, weights, biases in zip(widths, pieces, pieces[len(widths) :], strict=False):
        halves = [gates * size * width, gates * size * size]
        pair = site.writer.several("Split", [node("Reshape", weights, [count, -1])], 2, axis=1, split=halves)
        yield [
            *[reordered(x, count, [count, gates * size, -1]) for x in pair],
            reordered(biases, 2 * count, [count, -1]),
        ]


@exports(autograd._RNN)
def _rnn(site: Site) -> Edge:
    node, step, (x, h, c, packed) = site.node, site.step, site.floats()
    network = Network(**step.handle._network())
    cell, count = ONNX_CELLS[network.mode], network.directions
    op_type, settings = cell.op_type, cell.attributes(network.state_size, count)
    lengths = node("Reshape", site.cast(site.held(step.seq_lengths), np.int32), [-1]) if step.use_mask else None
    for layer, weights in enumerate(_unpacked(site, network, packed)):
        states = [
            node("Slice", each, [layer * count], [(layer + 1) * count]) for each in (h, c)[: 1 + (op_type == "LSTM")]
        ]
        y = node(op_type, x, *weights, lengths, *states, **settings)
        x = node("Reshape", node("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, -1])
    if step.return_sequences:
        return x
    if lengths is None:
        return node("Gather", x, site.writer.constant(-1, np.int64))
    batch = site.shapes[0][1]
    rows = node("Add", node("Mul", node("Sub", site.indices(lengths), 1), batch), list(range(batch)))
    return node("Gather", node("Flatten", x, axis=2), rows)
