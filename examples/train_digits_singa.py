"""Train a small convolutional network on handwritten digits with SINGA's API, save it, and test the saved model.

The digits are the 1,797 images of 8x8 pixels that come with scikit-learn.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import tqdm

from singa import autograd, device, layer, model, opt, tensor

BATCH_SIZE = 32


class Stage(layer.Layer):
    def __init__(self, channels):
        super().__init__()
        self.conv = layer.Conv2d(channels, 3, padding=1, bias=False)
        self.norm = layer.BatchNorm2d(momentum=0.1)
        self.pool = layer.MaxPool2d(2)

    def forward(self, x):
        return self.pool(autograd.relu(self.norm(self.conv(x))))


class CNN(model.Model):
    def __init__(self, optimizer=None):
        super().__init__()
        self.first, self.second = Stage(32), Stage(64)
        self.dropout, self.head = layer.Dropout(0.25), layer.Linear(10)
        self.optimizer = optimizer

    def forward(self, x):
        return self.head(self.dropout(autograd.flatten(self.second(self.first(x)))))

    def train_one_batch(self, x, y):
        loss = autograd.softmax_cross_entropy(self.forward(x), y)
        self.optimizer(loss)
        return loss


def train(images, labels, epochs):
    steps = len(images) // BATCH_SIZE
    rate = opt.ExponentialDecay(0.03, decay_steps=epochs * steps, decay_rate=0.05)
    net = CNN(opt.SGD(rate, momentum=0.9, weight_decay=1e-4))
    x, y = tensor.Tensor((BATCH_SIZE, 1, 8, 8)), tensor.Tensor((BATCH_SIZE,), dtype=tensor.int32)
    net.compile([x], is_train=True, use_graph=True)
    progress = tqdm(range(epochs), desc="training", unit="epoch")
    for _ in progress:
        losses = []
        for batch in np.random.permutation(len(images))[: steps * BATCH_SIZE].reshape(steps, -1):
            x.copy_from_numpy(images[batch])
            y.copy_from_numpy(labels[batch])
            losses.append(tensor.to_numpy(net(x, y)))
        progress.set_postfix(loss=f"{np.mean(losses):.4f}")
    return net


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()
    np.random.seed(0)
    device.get_default_device().SetRandSeed(0)

    digits = load_digits()
    images, labels = digits.images[:, None] / 16, digits.target
    train_x, test_x, train_y, test_y = train_test_split(images, labels, test_size=0.25, stratify=labels, random_state=0)
    trained, restored, held_out = train(train_x, train_y, args.epochs), CNN(), tensor.from_numpy(test_x)

    restored.compile([held_out], is_train=False)
    with tempfile.TemporaryDirectory() as folder:
        trained.save_states(Path(folder, "digits.zip"))
        restored.load_states(Path(folder, "digits.zip"))
    accuracy = np.mean(tensor.to_numpy(restored(held_out)).argmax(1) == test_y)
    print(f"held-out accuracy of the restored model: {accuracy:.2%}")


if __name__ == "__main__":
    main()
