"""An iterator over images whose every step a subclass can replace."""

import logging
import os
import random
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mxnet import ndarray as nd
from mxnet import recordio
from mxnet._errors import ValueAssertionError
from mxnet._kinds import as_current
from mxnet._pickled import from_mxnet
from mxnet.image import _functions
from mxnet.image._augmenters import CreateAugmenter
from mxnet.io import DataBatch, DataDesc, DataIter
from mxnet.io._base import check_batching
from mxnet.ndarray import NDArray
from relight._engine import FormatError, MXNetError
from relight._engine.formats import Path, files, tables

_LABEL_DTYPES = ("float32", "float64", "int32", "int64")
_Sample = tuple[NDArray, Any]


class ImageIter(DataIter):
    """Batches of images from a record file, or from the files under `path_root` that a list names.

    The list is the file `path_imglist`, or `imglist`, whose items are `[label, path]`. Beside a record file, it
    replaces the labels. Records need their index, `path_imgidx`, to be shuffled or split into `num_parts`.
    Images pass through `aug_list`, or what `CreateAugmenter` makes of the other keywords.
    `last_batch_handle` is as in `NDArrayIter`. Listed labels are read as `dtype`; batches are float32.
    """

    _is_spent = from_mxnet(lambda self: not self._allow_read)
    _left_over: list[_Sample] = from_mxnet(
        lambda self: [(self._cache_data[at], self._cache_label[at].asnumpy()) for at in range(self._cache_idx or 0)]
    )
    _last_read = "an image"
    imgidx: Any = None

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        label_width: int = 1,
        path_imgrec: Path | None = None,
        path_imglist: Path | None = None,
        path_root: Path | None = None,
        path_imgidx: Path | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Sequence[Any] | None = None,
        imglist: list[Any] | None = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: str = "float32",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        super().__init__(batch_size)
        if not (path_imgrec or path_imglist or isinstance(imglist, list)):
            raise ValueAssertionError("one of path_imgrec, path_imglist and imglist must say where the images are.")
        if np.dtype(dtype).name not in _LABEL_DTYPES:
            raise ValueAssertionError(f"dtype must be one of {_LABEL_DTYPES}, not {dtype!r}.")
        check_batching(batch_size, last_batch_handle)
        if not 0 <= part_index < num_parts:
            raise ValueAssertionError(f"there is no part {part_index} of {num_parts}.")
        if path_imgrec and not path_imgidx and (shuffle or num_parts > 1):
            raise ValueAssertionError("records can be shuffled or split into parts only with their index, path_imgidx.")
        self.check_data_shape(data_shape)
        self.data_shape, self.label_width, self.path_root = tuple(data_shape), label_width, path_root
        self.shuffle, self.last_batch_handle = shuffle, last_batch_handle
        self.provide_data = [DataDesc(data_name, (batch_size, *data_shape))]
        self.provide_label = [DataDesc(label_name, (batch_size, label_width) if label_width > 1 else (batch_size,))]
        self.auglist = augmenters(aug_list, CreateAugmenter, data_shape, kwargs)

        listed = _listed(path_imglist, imglist, dtype)
        self.imglist: Any = None if listed is None else dict(listed)
        self.imgrec: Any = None
        if path_imgrec and path_imgidx:
            self.imgrec = recordio.MXIndexedRecordIO(path_imgidx, path_imgrec, "r")
            self.imgidx = list(self.imgrec.keys)
        elif path_imgrec:
            self.imgrec = recordio.MXRecordIO(path_imgrec, "r")
        #: The keys of the images in order, or None if records are read as they come.
        self.seq: Any = self.imgidx if path_imgrec else [key for key, _ in listed or ()]
        if num_parts > 1:
            share = len(self.seq) // num_parts
            self.seq = self.seq[part_index * share :][:share]
        self.num_image = None if self.seq is None else len(self.seq)
        self._left_over = []
        self.reset()

    def reset(self) -> None:
        """Start another epoch."""
        if self.shuffle:
            random.shuffle(self.seq)
        self._rewind()
        self._is_spent = False

    def hard_reset(self) -> None:
        """Start another epoch, and drop any images that would roll over."""
        self._left_over = []
        self.reset()

    def next(self) -> DataBatch:
        """Return the next batch, or raise `StopIteration`."""
        if self._left_over:
            samples, self._left_over = self._left_over, []
        elif not (samples := self._samples(self.batch_size)):
            raise StopIteration
        elif len(samples) < self.batch_size and self.last_batch_handle != "pad":
            self._left_over = samples if self.last_batch_handle == "roll_over" else []
            raise StopIteration
        pad = self.batch_size - len(samples)
        while len(samples) < self.batch_size:
            samples += self._samples(self.batch_size - len(samples)) or samples[:1]
        self._is_spent = pad > 0 and self.last_batch_handle == "pad"
        data, label = nd.empty((self.batch_size, *self.data_shape)), np.empty(self.provide_label[0][1], np.float32)
        for position, (image, row) in enumerate(samples):
            data[position], label[position] = image, row
        return DataBatch(as_current([data]), as_current([nd.array(label)]), pad)

    def next_sample(self) -> tuple[Any, bytes]:
        """Return the next label and encoded image, or raise `StopIteration`."""
        if self._is_spent:
            raise StopIteration
        sample = self._next_record() if self.seq is None else self._next_by_key()
        if sample is None:
            if self.last_batch_handle != "discard":  # The batch may be filled from the beginning.
                self._rewind()
            raise StopIteration
        self.cur += 1
        return sample

    def read_image(self, fname: str) -> bytes:
        """Return the bytes of a file under `path_root`."""
        path = os.path.join(self.path_root or "", fname)
        if "\\" in path and not os.path.exists(path):  # The list was made on Windows.
            path = path.replace("\\", os.sep)
        with files.reading(path) as file:
            return file.read()

    def imdecode(self, s: bytes) -> NDArray:
        """Decode an image."""
        try:
            return _functions.imdecode(s)
        except MXNetError as error:
            raise FormatError(f"{self._last_read}: {error}") from None

    def check_data_shape(self, data_shape: Sequence[int]) -> None:
        """Refuse a shape that is not (3, height, width)."""
        if len(data_shape) != 3 or data_shape[0] != 3:
            raise ValueError(f"data_shape must be (3, height, width), but is {data_shape}.")

    def check_valid_image(self, data: Any) -> None:
        """Raise `RuntimeError` to have an image skipped."""
        if not data[0].shape:
            raise RuntimeError("the image has no axes.")

    def augmentation_transform(self, data: Any) -> Any:
        """Apply the augmenters."""
        for augment in self.auglist:
            data = augment(data)
        return data

    def postprocess_data(self, datum: Any) -> Any:
        """Put the channels first."""
        return nd.transpose(datum, axes=(2, 0, 1))

    def _rewind(self) -> None:
        self.cur = 0
        if self.seq is None:
            self.imgrec.reset()

    def _next_record(self) -> tuple[Any, bytes] | None:
        self._last_read = f"{self.imgrec.uri!r}, record {self.cur}"
        if (record := self.imgrec.read()) is None:
            return None
        header, payload = recordio.unpack(record)
        return self._label_of(header.id, header), payload

    def _next_by_key(self) -> tuple[Any, bytes] | None:
        if self.cur >= len(self.seq):
            return None
        key = self.seq[self.cur]
        if self.imgrec is None:
            label, name = self.imglist[key]
            self._last_read = repr(name)
            return label, self.read_image(name)
        self._last_read = f"{self.imgrec.uri!r}, key {key}"
        header, payload = recordio.unpack(self.imgrec.read_idx(key))
        return self._label_of(key, header), payload

    def _label_of(self, key: int, header: recordio.IRHeader) -> Any:
        if self.imglist is None:
            return header.label
        if key not in self.imglist:
            raise FormatError(f"{self._last_read}: the list of images has no key {key}.")
        return self.imglist[key][0]

    def _samples(self, count: int) -> list[_Sample]:
        """Prepare so many samples, or as many as the epoch has left."""
        samples: list[_Sample] = []
        while len(samples) < count:
            try:
                label, encoded = self.next_sample()
            except StopIteration:
                break
            if sample := self._prepare(self.imdecode(encoded), label):
                samples.append((self.postprocess_data(sample[0]), sample[1]))
        return samples

    def _prepare(self, image: NDArray, label: Any) -> _Sample | None:
        """Return an augmented image and its row of the labels, or None to skip it."""
        if not self._passes(self.check_valid_image, image):
            return None
        labels = np.ravel(label)
        if len(labels) not in (1, self.label_width):
            raise FormatError(f"{self._last_read} has {len(labels)} labels, but label_width is {self.label_width}.")
        return self.augmentation_transform(image), labels if self.label_width > 1 else labels[0]

    def _passes(self, check: Any, value: Any) -> bool:
        try:
            check(value)
        except RuntimeError as error:
            logging.getLogger("mxnet.image").debug("skipping %s: %s", self._last_read, error)
            return False
        return True


def augmenters(given: Any, create: Callable[..., Any], data_shape: Sequence[int], settings: dict[str, Any]) -> Any:
    """Return the augmenters that were given, or else create them."""
    if given is not None and settings:
        warnings.warn(f"aug_list takes the place of {', '.join(settings)}.", stacklevel=3)
    return create(data_shape, **settings) if given is None else given


def _listed(path: Path | None, items: list[Any] | None, dtype: Any) -> list[tuple[Any, tuple[NDArray, str]]] | None:
    """Return the key of each image, with its labels and its path."""
    if path:
        return [(each.key, (nd.array(each.labels, dtype=dtype), each.path)) for each in tables.image_list(path)]
    if items is None:
        return None
    return [
        (str(number), (nd.array(np.ravel(labels), dtype=dtype), name))
        for number, (*labels, name) in enumerate(items, 1)
    ]
