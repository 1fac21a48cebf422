"""Data sets and models that tests and tutorials fetch. A file that is already there is used as it is."""

import gzip
import os
import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mxnet import io
from mxnet.gluon import utils
from mxnet.gluon._sources import SITE
from mxnet.gluon.data.vision import MNIST
from relight._engine.formats import idx_array, replacing

__all__ = [
    "download",
    "download_model",
    "get_bz2_data",
    "get_cifar10",
    "get_mnist",
    "get_mnist_iterator",
    "get_mnist_pkl",
    "get_mnist_ubyte",
    "get_zip_data",
]

_MNIST_SHA1 = dict([MNIST._train_data, MNIST._train_label, MNIST._test_data, MNIST._test_label])
_CIFAR10_SHA1 = "b9ac287012f2dad9dfb49d8271c39ecdd7db376c"

#: Each model's path on the site, and the epoch at which it was saved.
_MODELS = {
    "imagenet1k-inception-bn": ("imagenet/inception-bn/Inception-BN", 126),
    **{f"imagenet1k-resnet-{n}": (f"imagenet/resnet/{n}-layers/resnet-{n}", 0) for n in (18, 34, 50, 101, 152)},
    **{f"imagenet1k-resnext-{n}": (f"imagenet/resnext/{n}-layers/resnext-{n}", 0) for n in (50, 101)},
    "imagenet1k-resnext-101-64x4d": ("imagenet/resnext/101-layers/resnext-101-64x4d", 0),
    "imagenet11k-resnet-152": ("imagenet-11k/resnet-152/resnet-152", 0),
    **{f"imagenet11k-place365ch-resnet-{n}": (f"imagenet-11k-place365-ch/resnet-{n}", 0) for n in (50, 152)},
}


def download(
    url: str, fname: str | None = None, dirname: str | None = None, overwrite: bool = False, retries: int = 5
) -> str:
    """Return the path of `fname`, or of the URL's last part, in `dirname`, as `gluon.utils.download` does."""
    path = os.path.join(dirname or "", fname or url.rpartition("/")[2])
    return utils.download(url, path, overwrite, retries=retries)


def download_model(
    model_name: str, dst_dir: str = "./", meta_info: Mapping[str, Mapping[str, str]] | None = None
) -> tuple[str | None, int]:
    """Fetch a checkpoint, and return its prefix and epoch. The prefix of an unknown model is `None`.

    `meta_info` maps the names of other models to the URLs of their `"symbol"` and `"params"`.
    """
    if meta_info is None:
        meta_info = {
            name: {"symbol": f"{SITE}models/{stem}-symbol.json", "params": f"{SITE}models/{stem}-{epoch:04}.params"}
            for name, (stem, epoch) in _MODELS.items()
        }
    if model_name not in meta_info:
        return None, 0
    prefix = os.path.join(dst_dir, model_name)
    for part, ending in ("symbol", "symbol.json"), ("params", "0000.params"):
        download(meta_info[model_name][part], f"{prefix}-{ending}")
    return prefix, 0


def get_mnist() -> dict[str, Any]:
    """Return MNIST's `train_data`, `train_label`, `test_data` and `test_label`, with pixels between 0 and 1."""
    mnist = {}
    for split, stem in ("train", "train"), ("test", "t10k"):
        images, labels = _mnist(stem, ".")
        mnist[f"{split}_label"] = labels.astype(np.int8)
        mnist[f"{split}_data"] = images[:, None] / np.float32(255)
    return mnist


def get_mnist_pkl() -> None:
    """Put `mnist.pkl.gz` in the folder `data`: a pickle of training, validation and test sets, with flat images.

    It is made from MNIST's own files, since a pickle that was fetched without a hash could run anyone's code.
    """
    if not (target := Path("data", "mnist.pkl.gz")).exists():
        (images, labels), test = (
            (pixels.reshape(len(pixels), -1) / np.float32(256), digits.astype(np.int64))
            for pixels, digits in (_mnist("train", "data"), _mnist("t10k", "data"))
        )
        sets = (images[:50_000], labels[:50_000]), (images[50_000:], labels[50_000:]), test
        with replacing(target) as file:
            file.write(gzip.compress(pickle.dumps(sets), compresslevel=1))


def get_mnist_ubyte() -> None:
    """Put MNIST's four files in the folder `data`."""
    missing = [name for name in _MNIST_SHA1 if not Path("data", name.removesuffix(".gz")).exists()]
    if missing and Path("data", "mnist.zip").exists():
        return _unzip("data/mnist.zip", "data")
    for name in missing:
        packed = Path(_mnist_file(name, "data"))
        with replacing(packed.with_suffix("")) as file:
            file.write(gzip.decompress(packed.read_bytes()))


def get_mnist_iterator(
    batch_size: int, input_shape: Sequence[int], num_parts: int = 1, part_index: int = 0
) -> tuple[io.DataIter, io.DataIter]:
    """Return iterators over MNIST's training and test images, which are flat unless `input_shape` has three axes."""
    get_mnist_ubyte()
    settings: dict[str, Any] = {
        "batch_size": batch_size,
        "flat": len(input_shape) != 3,
        "num_parts": num_parts,
        "part_index": part_index,
    }
    train, test = (
        io.MNISTIter(image=f"data/{stem}-images-idx3-ubyte", label=f"data/{stem}-labels-idx1-ubyte", **settings)
        for stem in ("train", "t10k")
    )
    return train, test


def get_cifar10() -> None:
    """Put CIFAR-10's record files and lists in the folder `data/cifar`."""
    if not all(Path("data/cifar", f"{stem}.{kind}").exists() for stem in ("train", "test") for kind in ("rec", "lst")):
        path = f"cifar10/cifar10-{_CIFAR10_SHA1[:8]}.zip"
        _unzip(_published(path, "data/cifar10.zip", _CIFAR10_SHA1), "data")


def get_zip_data(data_dir: str, url: str, data_origin_name: str) -> None:
    """Fetch a ZIP archive as `data_origin_name`, and unpack the files that `data_dir` lacks."""
    _unzip(download(url, data_origin_name, data_dir), data_dir)


def get_bz2_data(data_dir: str, data_name: str, url: str, data_origin_name: str) -> None:
    """Unless `data_dir` has `data_name`, fetch a bzip2 file as `data_origin_name` and unpack it to that."""
    import bz2
    import shutil

    if not (target := Path(data_dir, data_name)).exists():
        with bz2.open(download(url, data_origin_name, data_dir)) as packed, replacing(target) as unpacked:
            shutil.copyfileobj(packed, unpacked)


def _published(path: str, target: str, sha1: str) -> str:
    """Return `target`, which is fetched from the repository's data sets if it is not there."""
    url = utils._get_repo_file_url("gluon/dataset", path)
    return target if os.path.exists(target) else utils.download(url, target, sha1_hash=sha1)


def _mnist_file(name: str, folder: str) -> str:
    return _published(f"mnist/{name}", os.path.join(folder, name), _MNIST_SHA1[name])


def _mnist(stem: str, folder: str) -> tuple[Any, Any]:
    labels = idx_array(_mnist_file(f"{stem}-labels-idx1-ubyte.gz", folder), 1)
    return idx_array(_mnist_file(f"{stem}-images-idx3-ubyte.gz", folder), 3), labels


def _unzip(path: str, folder: str) -> None:
    import shutil
    import zipfile

    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            parts = [part for part in entry.filename.split("/") if part != ".." and not Path(part).drive]
            target = Path(folder, *parts)
            (target if entry.is_dir() else target.parent).mkdir(parents=True, exist_ok=True)
            if not target.exists():  # So a file that was cut short must never be left there.
                with archive.open(entry) as packed, replacing(target) as unpacked:
                    shutil.copyfileobj(packed, unpacked)
