"""Data sets of images, which are uint8 (height, width, channels), and their labels.

`transform` is a function of an image and its label. Those that download keep their files in `root`,
which by default is a folder of their own in `datasets` under `mx.base.data_dir()`.
"""

import os
import warnings
from typing import Any, ClassVar

import numpy as np

from mxnet import image, recordio
from mxnet import ndarray as nd
from mxnet.gluon._downloads import download
from mxnet.gluon.data.dataset import Dataset, RecordFileDataset, _DownloadedDataset, _Transform, _transformed
from relight._engine import FormatError
from relight._engine.formats import Path, idx_array

__all__ = ["CIFAR10", "CIFAR100", "MNIST", "FashionMNIST", "ImageFolderDataset", "ImageRecordDataset"]

_File = tuple[str, str]  # A name and a SHA-1.


class MNIST(_DownloadedDataset):
    """Handwritten digits, grey and 28 by 28: 60,000 to train on, and 10,000 others."""

    _namespace = "mnist"
    _train_data = "train-images-idx3-ubyte.gz", "6c95f4b05d2bf285e1bfb0e7960c31bd3b3f8a7d"
    _train_label = "train-labels-idx1-ubyte.gz", "2a80914081dc54586dbdf242f9805a6b8d2a15fc"
    _test_data = "t10k-images-idx3-ubyte.gz", "c3a25af1f52dad7f726cce8cacb138654b760d48"
    _test_label = "t10k-labels-idx1-ubyte.gz", "763e7fa3757d93b0cdec073cef058b2004252c17"

    def __init__(self, root: Path | None = None, train: bool = True, transform: _Transform = None) -> None:
        self._train = train
        super().__init__(root, transform)

    def _get_data(self) -> None:
        files = (self._train_data, self._train_label) if self._train else (self._test_data, self._test_label)
        images, labels = (download(self._url(name), self._root, sha1_hash=sha1) for name, sha1 in files)
        self._data = nd.array(idx_array(images, 3)[..., None], dtype=np.uint8)
        self._label = idx_array(labels, 1).astype(np.int32)


class FashionMNIST(MNIST):
    """Pictures of ten kinds of clothing, in the form of MNIST."""

    _namespace = "fashion-mnist"
    _train_data = "train-images-idx3-ubyte.gz", "0cf37b0d40ed5169c6b3aba31069a9770ac9043d"
    _train_label = "train-labels-idx1-ubyte.gz", "236021d52f1e40852b06a4c3008d8de8aef1e40b"
    _test_data = "t10k-images-idx3-ubyte.gz", "626ed6a7c06dd17c0eec72fa3be1740f146a2863"
    _test_label = "t10k-labels-idx1-ubyte.gz", "17f9ab60e7257a1620f4ad76bbbaf857c3920701"


class CIFAR10(_DownloadedDataset):
    """Photographs of ten kinds of thing, 32 by 32: 50,000 to train on, and 10,000 others."""

    _namespace = "cifar10"
    _archive_file = "cifar-10-binary.tar.gz", "fab780a1e191a7eda0f345501ccd62d20f7ed891"
    _train_data: ClassVar[list[_File]] = [
        ("data_batch_1.bin", "aadd24acce27caa71bf4b10992e9e7b2d74c2540"),
        ("data_batch_2.bin", "c0ba65cce70568cd57b4e03e9ac8d2a5367c1795"),
        ("data_batch_3.bin", "1dd00a74ab1d17a6e7d73e185b69dbf31242f295"),
        ("data_batch_4.bin", "aab85764eb3584312d3c7f65fd2fd016e36a258e"),
        ("data_batch_5.bin", "26e2849e66a845b7f1e4614ae70f4889ae604628"),
    ]
    _test_data: ClassVar[list[_File]] = [("test_batch.bin", "67eb016db431130d61cd03c7ad570b013799c88c")]
    _labels_stored, _fine_label = 1, False

    def __init__(self, root: Path | None = None, train: bool = True, transform: _Transform = None) -> None:
        self._train = train
        super().__init__(root, transform)

    def _get_data(self) -> None:
        paths = self._unpacked(self._archive_file, self._train_data if self._train else self._test_data)
        stored = np.concatenate([np.fromfile(path, np.uint8) for path in paths])
        labels, planes = np.hsplit(stored.reshape(-1, self._labels_stored + 3 * 32 * 32), [self._labels_stored])
        self._data = nd.array(np.moveaxis(planes.reshape(-1, 3, 32, 32), 1, 3), dtype=np.uint8)
        self._label = labels[:, 1 if self._fine_label else 0].astype(np.int32)


class CIFAR100(CIFAR10):
    """Like CIFAR10, with 20 classes, or with `fine_label` 100."""

    _namespace = "cifar100"
    _archive_file = "cifar-100-binary.tar.gz", "a0bb982c76b83111308126cc779a992fa506b90b"
    _train_data: ClassVar[list[_File]] = [("train.bin", "e207cd2e05b73b1393c74c7f5e7bea451d63e08e")]
    _test_data: ClassVar[list[_File]] = [("test.bin", "8fb6623e830365ff53cf14adec797474f5478006")]
    _labels_stored = 2

    def __init__(
        self, root: Path | None = None, fine_label: bool = False, train: bool = True, transform: _Transform = None
    ) -> None:
        self._fine_label = fine_label
        super().__init__(root, train, transform)


class ImageRecordDataset(RecordFileDataset):
    """The images and labels in a record file. They are RGB, or with `flag=0` grey."""

    def __init__(self, filename: Path, flag: int = 1, transform: _Transform = None) -> None:
        super().__init__(filename)
        self._flag, self._transform = flag, transform

    def __getitem__(self, idx: Any) -> Any:
        record = super().__getitem__(idx)
        try:
            header, encoded = recordio.unpack(record)
            decoded = image.imdecode(encoded, self._flag)
        except FormatError as error:
            raise FormatError(f"{self._record.uri!r}, key {self._record.keys[idx]}: {error}") from None
        return _transformed(self._transform, decoded, header.label)


class ImageFolderDataset(Dataset):
    """The JPEG and PNG images in a folder that has one subfolder for each class.

    A sample is `(image, label)`. Labels number the subfolders in sorted order. The attribute `synsets` lists their
    names, and `items` lists each file's path and label. Other files are skipped, with a warning.

    Args:
        root: The folder.
        flag: 1 for RGB, or 0 for grey.
        transform: A function `(image, label)` that returns the sample.

    Shapes:
        image: uint8 `(height, width, channels)`, in the file's own size.

    Example:
        >>> import os
        >>> import numpy as np
        >>> from mxnet import gluon
        >>> import cv2
        >>> for kind in "dog", "cat":
        ...     os.makedirs(f"pets/{kind}")
        ...     written = cv2.imwrite(f"pets/{kind}/1.png", np.zeros((4, 6, 3), np.uint8))
        >>> dataset = gluon.data.vision.ImageFolderDataset("pets")
        >>> image, label = dataset[1]
        >>> image.shape, dataset.synsets[label]
        ((4, 6, 3), 'dog')
    """

    def __init__(self, root: Path, flag: int = 1, transform: _Transform = None) -> None:
        self._root, self._flag, self._transform = os.path.expanduser(root), flag, transform
        self._exts = [".jpg", ".jpeg", ".png"]
        self._list_images(self._root)

    def __getitem__(self, idx: Any) -> Any:
        path, label = self.items[idx]
        return _transformed(self._transform, image.imread(path, self._flag), label)

    def __len__(self) -> int:
        return len(self.items)

    def _list_images(self, root: str) -> None:
        entries = {name: os.path.join(root, name) for name in sorted(os.listdir(root))}
        self.synsets = [name for name, path in entries.items() if os.path.isdir(path)]
        self.items: list[tuple[str, int]] = []
        skipped = [path for path in entries.values() if not os.path.isdir(path)]
        for label, folder in enumerate(entries[name] for name in self.synsets):
            for name in sorted(os.listdir(folder)):
                # macOS keeps the attributes of a.jpg in ._a.jpg.
                if name.lower().endswith(tuple(self._exts)) and not name.startswith("._"):
                    self.items.append((os.path.join(folder, name), label))
                else:
                    skipped.append(os.path.join(folder, name))
        if skipped:
            others = f" and {len(skipped) - 1} more" if skipped[1:] else ""
            kinds = ", ".join(self._exts)
            warnings.warn(f"Ignoring {skipped[0]!r}{others}: only {kinds} in a class's folder count.", stacklevel=3)
