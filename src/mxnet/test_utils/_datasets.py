"""Data sets and models that tests and tutorials fetch. A file that is already there is used as it is."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mxnet import io
from mxnet.gluon import utils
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

_SITE = "http://data.mxnet.io"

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
            name: {"symbol": f"{_SITE}/models/{stem}-symbol.json", "params": f"{_SITE}/models/{stem}-{epoch:04}.params"}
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

    def read(name: str, ndim: int) -> Any:
        return idx_array(download(f"{_SITE}/data/mnist/{name}-idx{ndim}-ubyte.gz"), ndim)

    mnist = {}
    for split, stem in ("train", "train"), ("test", "t10k"):
        mnist[f"{split}_label"] = read(f"{stem}-labels", 1).astype(np.int8)
        mnist[f"{split}_data"] = read(f"{stem}-images", 3)[:, None] / np.float32(255)
    return mnist


def get_mnist_pkl() -> None:
    """Put `mnist.pkl.gz` in the folder `data`."""
    download("http://deeplearning.net/data/mnist/mnist.pkl.gz", dirname="data")


def get_mnist_ubyte() -> None:
    """Put MNIST's four files in the folder `data`."""
    files = [f"{stem}-{kind}-ubyte" for stem in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]
    _unpack_unless_there("mnist.zip", files)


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
    _unpack_unless_there(
        "cifar10.zip", [f"cifar/{stem}.{kind}" for stem in ("train", "test") for kind in ("rec", "lst")]
    )


def get_zip_data(data_dir: str, url: str, data_origin_name: str) -> None:
    """Fetch a ZIP archive as `data_origin_name`, and unpack the files that `data_dir` lacks."""
    import shutil
    import zipfile

    with zipfile.ZipFile(download(url, data_origin_name, data_dir)) as archive:
        for entry in archive.infolist():
            target = Path(data_dir, *(part for part in entry.filename.split("/") if part != ".."))
            (target if entry.is_dir() else target.parent).mkdir(parents=True, exist_ok=True)
            if not target.exists():  # So a file that was cut short must never be left there.
                with archive.open(entry) as packed, replacing(target) as unpacked:
                    shutil.copyfileobj(packed, unpacked)


def get_bz2_data(data_dir: str, data_name: str, url: str, data_origin_name: str) -> None:
    """Unless `data_dir` has `data_name`, fetch a bzip2 file as `data_origin_name` and unpack it to that."""
    import bz2
    import shutil

    if not (target := Path(data_dir, data_name)).exists():
        with bz2.open(download(url, data_origin_name, data_dir)) as packed, replacing(target) as unpacked:
            shutil.copyfileobj(packed, unpacked)


def _unpack_unless_there(archive: str, files: list[str]) -> None:
    if not all(Path("data", name).exists() for name in files):
        get_zip_data("data", f"{_SITE}/mxnet/data/{archive}", archive)
