"""Time chains of small eager calls in SINGA, beside the same chains in `mx.nd` under `autograd.record`.

The arrays are tiny, so this measures Python's time for each call. The exit status says whether every chain, with its
backward pass, is within `--limit`.
"""

import argparse
import sys
import time

from inputs import labels, normal

import mxnet as mx
from mxnet import gluon, nd
from singa import autograd, layer, tensor

DEPTH = 10


def in_singa(values, is_parameter=False):
    result = tensor.from_numpy(values)
    result.stores_grad = is_parameter
    return result


def in_mxnet(values, is_parameter=False):
    result = nd.array(values)
    if is_parameter:
        result.attach_grad()
    return result


def repeated(step, x, loss):
    def chain():
        y = x
        for position in range(DEPTH):
            y = step(y, position)
        return loss(y)

    return chain


def elementwise(learns_factor=True):
    values = (normal(8, 8), True), (normal(8, 8), learns_factor)
    (x, w), (mx_x, mx_w) = ([make(*each) for each in values] for make in (in_singa, in_mxnet))
    return (
        repeated(lambda y, _: autograd.tanh(autograd.add(autograd.mul(y, w), x)), x, autograd.reduce_sum),
        repeated(lambda y, _: nd.tanh(y * mx_w + mx_x), mx_x, nd.sum),
    )


def classifiers(step, mx_step):
    x, classes = normal(8, 16), labels(8, 16)
    target, mx_target = in_singa(classes), in_mxnet(classes)
    return (
        repeated(step, in_singa(x), lambda y: autograd.softmax_cross_entropy(y, target)),
        repeated(mx_step, in_mxnet(x), lambda y: nd.softmax_cross_entropy(y, mx_target) / 8),
    )


def products():
    (ws, bs), (mx_ws, mx_bs) = (
        [[make(normal(*shape) / 4, True) for _ in range(DEPTH)] for shape in ((16, 16), (16,))]
        for make in (in_singa, in_mxnet)
    )
    return classifiers(
        lambda y, at: autograd.relu(autograd.add_bias(autograd.matmul(y, ws[at]), bs[at])),
        lambda y, at: nd.relu(nd.broadcast_add(nd.dot(y, mx_ws[at]), mx_bs[at])),
    )


def stacked(make_layers):
    blocks = [gluon.nn.Sequential() for _ in range(DEPTH)]
    for block in blocks:
        block.add(*make_layers())
        block.initialize()
    return lambda y, at: blocks[at](y)


def dense_layers():
    linears, relu = [layer.Linear(16) for _ in range(DEPTH)], layer.ReLU()
    blocks = [gluon.nn.Dense(16, activation="relu") for _ in range(DEPTH)]
    for block in blocks:
        block.initialize()
    return classifiers(lambda y, at: relu(linears[at](y)), lambda y, at: blocks[at](y))


def image_layers():
    x, relu = normal(2, 4, 6, 6), layer.ReLU()
    convs, norms = [layer.Conv2d(4, 3, padding=1) for _ in range(DEPTH)], [layer.BatchNorm2d() for _ in range(DEPTH)]
    step = stacked(lambda: [gluon.nn.Conv2D(4, 3, padding=1), gluon.nn.BatchNorm(), gluon.nn.Activation("relu")])
    return (
        repeated(lambda y, at: relu(norms[at](convs[at](y))), in_singa(x), autograd.reduce_sum),
        repeated(step, in_mxnet(x), nd.sum),
    )


CHAINS = {
    "mul, add, tanh": elementwise,
    "the same with a constant": lambda: elementwise(learns_factor=False),
    "matmul, bias, relu; loss": products,
    "Linear, ReLU; loss": dense_layers,
    "Conv2d, BatchNorm2d, ReLU": image_layers,
}


def recorded(chain):
    with mx.autograd.record():
        return chain()


def best_times(steps, rounds):
    """Return the shortest time of each step. They take turns, so that a busy moment hits all alike."""
    best = [float("inf")] * len(steps)
    for _ in range(rounds):
        for position, step in enumerate(steps):
            start = time.process_time()
            for _ in range(5):
                step()
            best[position] = min(best[position], (time.process_time() - start) / 5)
    return best


def compare(name, chain, mx_chain, rounds):
    """Print the times of a chain, and return the ratio with the backward pass."""
    steps = (
        chain,
        lambda: recorded(mx_chain),
        lambda: autograd.gradients(chain()),
        lambda: recorded(mx_chain).backward(),
    )
    times = best_times(steps, rounds)
    columns = [f"{ours * 1e6:8.0f}{theirs * 1e6:8.0f}{ours / theirs:7.2f}x" for ours, theirs in (times[:2], times[2:])]
    print(f"{name:28}{''.join(columns)}")
    return times[2] / times[3]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--limit", type=float, default=2.0)
    args = parser.parse_args()
    autograd.training = True
    print(f"{'':28}{'forward':>24}{'with backward':>24}")
    print(f"{'microseconds':28}" + f"{'SINGA':>8}{'mx.nd':>8}{'ratio':>8}" * 2)
    ratios = [compare(name, *make(), args.rounds) for name, make in CHAINS.items()]
    return max(ratios) > args.limit


if __name__ == "__main__":
    sys.exit(main())
