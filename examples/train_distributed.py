"""Train on handwritten digits in several processes, each of which takes a share of every batch.

    torchrun --standalone --nproc-per-node=2 examples/train_distributed.py

A job that is started again resumes from its last checkpoint. On several machines all must see the checkpoints' folder.
"""

import argparse
import os
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import mxnet as mx
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn

BATCH_SIZE, HELD_OUT = 48, 357


def load_data():
    digits = load_digits()
    order = np.random.RandomState(0).permutation(len(digits.target))
    return (digits.data[order] / 16).astype("float32"), digits.target[order].astype("float32")


def own_batches(count, epoch, store):
    """Yield this worker's part of each batch. All shuffle alike, and all take the same number of steps."""
    order = np.random.RandomState(epoch).permutation(count)
    for start in range(0, count - BATCH_SIZE + 1, BATCH_SIZE):
        yield order[start : start + BATCH_SIZE][store.rank :: store.num_workers]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--checkpoints", type=Path, default=Path("checkpoints"))
    parser.add_argument("--gpu", action="store_true", help="give each of a machine's workers one of its GPUs")
    args = parser.parse_args()
    store = mx.kv.create("dist_sync")
    context = mx.gpu(int(os.environ.get("LOCAL_RANK", 0))) if args.gpu else mx.cpu()
    images, labels = load_data()

    mx.random.seed(0)
    net = nn.HybridSequential()
    net.add(nn.Dense(128, activation="relu"), nn.Dense(10))
    net.initialize(mx.init.Xavier(), context)
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1, "momentum": 0.9}, kvstore=store)
    cross_entropy = gluon.loss.SoftmaxCrossEntropyLoss()

    # The states are saved last, so an epoch that has them is complete.
    args.checkpoints.mkdir(parents=True, exist_ok=True)
    done = max((int(path.stem) for path in args.checkpoints.glob("*.states")), default=0)
    if done:
        net.load_parameters(f"{args.checkpoints}/{done:04}.params", context)
        trainer.load_states(f"{args.checkpoints}/{done:04}.states")

    for epoch in range(done + 1, args.epochs + 1):
        for picks in own_batches(len(labels) - HELD_OUT, epoch, store):
            with autograd.record():
                loss = cross_entropy(net(nd.array(images[picks], context)), nd.array(labels[picks], context))
            loss.backward()
            trainer.step(BATCH_SIZE)  # The gradients are summed over the workers, so this is the whole batch's size.
        if store.rank == 0:
            net.save_parameters(f"{args.checkpoints}/{epoch:04}.params")
            trainer.save_states(f"{args.checkpoints}/{epoch:04}.states")
            guesses = net(nd.array(images[-HELD_OUT:], context)).argmax(1).asnumpy()
            print(f"epoch {epoch}: held-out accuracy {np.mean(guesses == labels[-HELD_OUT:]):.2%}", flush=True)


if __name__ == "__main__":
    main()
