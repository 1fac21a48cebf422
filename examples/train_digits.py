"""Train a small convolutional network on handwritten digits, export it, and test the exported model.

The digits are the 1,797 images of 8x8 pixels that come with scikit-learn.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import tqdm

import mxnet as mx
from mxnet import autograd, gluon
from mxnet.gluon import nn


def load_data(batch_size):
    """Return batches to train on, and batches that training never sees."""
    digits = load_digits()
    images, labels = (digits.images[:, None] / 16).astype("float32"), digits.target.astype("float32")
    train_x, test_x, train_y, test_y = train_test_split(images, labels, test_size=0.25, stratify=labels, random_state=0)
    return (
        gluon.data.DataLoader(
            gluon.data.ArrayDataset(train_x, train_y), batch_size, shuffle=True, last_batch="discard"
        ),
        gluon.data.DataLoader(gluon.data.ArrayDataset(test_x, test_y), batch_size),
    )


def build_network():
    net = nn.HybridSequential()
    with net.name_scope():
        for channels in (32, 64):
            net.add(nn.Conv2D(channels, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D())
        net.add(nn.Dense(64, activation="relu"), nn.Dropout(0.25), nn.Dense(10))
    net.initialize(mx.init.Xavier())
    net.hybridize()
    return net


def train(net, batches, epochs):
    schedule = mx.lr_scheduler.CosineScheduler(max_update=epochs * len(batches), base_lr=0.05)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"lr_scheduler": schedule, "momentum": 0.9, "wd": 1e-4})
    cross_entropy = gluon.loss.SoftmaxCrossEntropyLoss()
    progress = tqdm(range(epochs), desc="training", unit="epoch")
    for _ in progress:
        mean_loss = mx.metric.Loss()
        for images, labels in batches:
            with autograd.record():
                loss = cross_entropy(net(images), labels)
            loss.backward()
            trainer.step(len(images))
            mean_loss.update(None, [loss])
        progress.set_postfix(loss=f"{mean_loss.get()[1]:.4f}")


def accuracy(net, batches):
    metric = mx.metric.Accuracy()
    for images, labels in batches:
        metric.update([labels], [net(images)])
    return metric.get()[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument(
        "--prefix", default="digits", help="the model is saved as PREFIX-symbol.json and PREFIX-0000.params"
    )
    args = parser.parse_args()
    np.random.seed(0)
    mx.random.seed(0)

    training, held_out = load_data(batch_size=32)
    net = build_network()
    train(net, training, args.epochs)

    Path(args.prefix).parent.mkdir(parents=True, exist_ok=True)
    net.export(args.prefix)
    graph, weights = f"{args.prefix}-symbol.json", f"{args.prefix}-0000.params"
    print(f"exported {graph} and {weights}")
    exported = gluon.SymbolBlock.imports(graph, ["data"], weights)
    print(f"held-out accuracy of the exported model: {accuracy(exported, held_out):.2%}")


if __name__ == "__main__":
    main()
