"""Iterators that decode and augment the images in record files, on several threads."""

import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count, islice
from random import Random
from typing import Any, Literal

import numpy as np

from mxnet import ndarray as nd
from mxnet.io._augment import Augmentation, Classification
from mxnet.io._augment_boxes import Detection
from mxnet.io._record_order import RecordFiles, RecordOrder
from mxnet.io._settings import Arguments, Part, require
from mxnet.io._stream import Batching, Buffers, Contents, MXDataIter, Source, adopted, as_labels
from relight._engine import CPU, Device, DType, FormatError, MXNetError, ShapeError, dtypes, usable_cores
from relight._engine.formats import files_in, images, records, tables
from relight._engine.operators import Pixels, opencv

_PIXELS_IN_A_TASK = 1 << 18
#: Smaller images decode in less time than threads take to pass the interpreter between them.
_TINY_RECORD = 1 << 12


@dataclass(frozen=True)
class _Decoding:
    path_imglist: str = ""
    label_width: int = 1
    preprocess_threads: int = 4
    seed_aug: int | None = None
    device_id: int = 0
    aug_seq: Literal["aug_default", "det_aug_default"] = "aug_default"
    verbose: bool = True  # Nothing is logged either way.


@dataclass(frozen=True)
class _Normalizing:
    """A pixel becomes `(pixel - mean) * scale / std`."""

    mean_img: str = ""
    mean_r: float = 0
    mean_g: float = 0
    mean_b: float = 0
    mean_a: float = 0
    std_r: float = 1
    std_g: float = 1
    std_b: float = 1
    std_a: float = 1
    scale: float = 1


@dataclass(frozen=True)
class _Finishing:
    """What is left to chance after the augmentation of a classifier's image."""

    mirror: bool = False
    rand_mirror: bool = False
    max_random_contrast: float = 0
    max_random_illumination: float = 0


@dataclass(frozen=True)
class _LabelPadding:
    label_pad_width: int = 0
    label_pad_value: float = -1


class _ImageRecords(Source):
    """Makes each batch in tasks of a few images. A task has its own random numbers, so threads change nothing."""

    def __init__(self, arguments: Arguments, augment: Augmentation, decoding: _Decoding, dtype: DType) -> None:
        files = arguments.take(RecordFiles)
        self.name, self._order = repr(files.path_imgrec), RecordOrder(files, arguments.take(Part))
        self._augment, self._decoding, self._seed, self._dtype = augment, decoding, files.seed, dtype
        self._shape, self._finishing, self._device = augment.data_shape, _Finishing(), CPU
        self._label_width, self._listed = decoding.label_width, self._read_list()
        self._threads = ThreadPoolExecutor(self._thread_count(), "relight-decode")
        self._buffers = Buffers()
        self._mean: Any = np.float32(0)
        self._gain: Any = np.float32(1)
        self._stored_as = dtype.numpy if dtype in (dtypes.uint8, dtypes.int8) else np.dtype(np.float32)

    def normalize(self, settings: _Normalizing) -> None:
        """From now on, subtract the mean and scale. A mean image that does not exist yet is computed and saved."""
        channels = "rgba"[: self._shape[0]]
        mean, std = (
            np.array([getattr(settings, f"{kind}_{c}") for c in channels], np.float32) for kind in ("mean", "std")
        )
        self._mean = self._mean_image(settings.mean_img) if settings.mean_img else mean[:, None, None]
        self._gain = np.float32(settings.scale) / np.where(std == 0, np.float32(1), std)[:, None, None]

    def samples(self, epoch: int) -> Iterator[Any]:
        return self._order.in_epoch(epoch)

    def start(self, samples: list[Any], epoch: int, batch: int) -> Callable[[], Contents]:
        finish, dtype, device = self._fill(samples, epoch, batch), self._dtype, self._device

        def contents() -> Contents:
            data, labels, ids = finish()
            return Contents(adopted(data, dtype, device), adopted(as_labels(labels), None, device), ids)

        return contents

    def _fill(self, samples: list[Any], epoch: int, batch: int) -> Callable[[], tuple[Any, Any, Any]]:
        size, seed_aug = len(samples), self._decoding.seed_aug
        data = self._buffers.empty((size, *self._shape), self._stored_as)
        labels, ids = np.empty((size, self._label_width), np.float32), np.empty(size, np.uint64)
        stream = f"{self._seed} {epoch}" if seed_aug is None else seed_aug
        step = max(_PIXELS_IN_A_TASK // math.prod(self._shape[1:]), 2)
        shares = [slice(at, at + step) for at in range(0, size, step)]
        tasks = [
            self._threads.submit(self._work, f"{stream} {batch} {s.start}", samples[s], data[s], labels[s], ids[s])
            for s in shares
        ]

        def finish() -> tuple[Any, Any, Any]:
            for task in tasks:
                task.result()
            return data, labels, ids

        return finish

    def _work(self, seed: str, samples: list[Any], data: Any, labels: Any, ids: Any) -> None:
        cv2, rng, finishing = opencv(), Random(seed), self._finishing
        channels, height, width = self._shape
        gathered = np.zeros((len(samples), height, width, channels), np.uint8)
        mirrored = [finishing.mirror or (finishing.rand_mirror and rng.random() < 0.5) for _ in samples]
        for at, (file, offset) in enumerate(samples):
            record, name = file.record(offset), f"{file.path!r}, the record at byte {offset}"
            try:
                header, payload = records.unpack(record)
                image, label = self._augment(images.decode(payload, channels, name), self._label(header), rng)
                labels[at], ids[at] = self._row(label, image), header.id
            except MXNetError as error:
                raise type(error)(f"{name}: {error}") from None
            if mirrored[at]:
                cv2.flip(image, 1, gathered[at])
            else:
                gathered[at, : image.shape[0], : image.shape[1]] = image
        planes = np.empty((channels, len(samples) * height, width), np.uint8)
        cv2.split(gathered.reshape(-1, width, channels), [*planes[:3][::-1], *planes[3:]])  # From BGR to RGB.
        pixels = planes.reshape(channels, -1, height, width).swapaxes(0, 1)
        mean = self._mean
        if any(mirrored) and np.shape(mean) == self._shape:  # A mean image is mirrored with its image.
            mean = np.where(np.reshape(mirrored, (-1, 1, 1, 1)), mean[:, :, ::-1], mean)
        data[...] = np.clip(pixels - np.floor(mean + 0.5), -128, 127) if data.dtype == np.int8 else pixels
        if data.dtype == np.float32:
            self._scale(data, mean, rng)

    def _scale(self, data: Any, mean: Any, rng: Random) -> None:
        def draws(limit: float) -> Any:
            return np.array([rng.uniform(-limit, limit) for _ in data], np.float32).reshape(-1, 1, 1, 1)

        contrast, illumination = self._finishing.max_random_contrast, self._finishing.max_random_illumination
        if mean.any():
            data -= mean
        if contrast or (self._gain != 1).any():
            data *= self._gain * (1 + draws(contrast)) if contrast else self._gain
        if illumination:
            data += self._gain * draws(illumination)

    def _thread_count(self) -> int:
        sizes = [len(file.record(offset)) for file, offset in islice(self.samples(0), 1)]
        if sum(sizes) < _TINY_RECORD:
            return 1
        return min(max(self._decoding.preprocess_threads, 1), usable_cores())

    def _read_list(self) -> dict[int, list[float]] | None:
        path, width = self._decoding.path_imglist, self._decoding.label_width
        if not path:
            return None
        lists = [tables.image_list(each, width if width > 0 else None) for each in files_in(path)]
        return {entry.key: entry.labels for entries in lists for entry in entries}

    def _label(self, header: records.Header) -> Any:
        if self._listed is not None:
            if header.id not in self._listed:
                raise FormatError(f"{self._decoding.path_imglist!r} has no line for its id, {header.id}.")
            return self._listed[header.id]
        if 0 < self._decoding.label_width != max(header.flag, 1):
            raise ShapeError(f"it has {max(header.flag, 1)} labels, but label_width is {self._decoding.label_width}.")
        return header.label

    def _row(self, label: Any, image: Pixels) -> Any:
        """Return a sample's row of the batch's labels."""
        return label

    def _mean_image(self, path: str) -> Any:
        if not os.path.exists(path):
            nd.save(path, {"mean_img": adopted(self._average())})
        saved = nd.load(path)
        arrays = list(saved.values() if isinstance(saved, dict) else saved)
        if [array.shape for array in arrays] != [self._shape]:
            raise ShapeError(
                f"{path!r} must hold one mean image of shape {self._shape}, but has {[a.shape for a in arrays]}. "
                "Delete it to have it computed again."
            )
        return arrays[0].asnumpy().astype(np.float32)

    def _average(self) -> Any:
        stored_as, self._stored_as = self._stored_as, np.dtype(np.uint8)
        total, seen, samples = np.zeros(self._shape), 0, self.samples(0)
        for batch in count():
            if not (some := list(islice(samples, 64))):
                break
            total, seen = total + self._fill(some, 0, batch)()[0].sum(axis=0), seen + len(some)
        self._stored_as = stored_as
        if not seen:
            raise FormatError(f"{self.name} has no images to take the mean of.")
        return (total / seen).astype(np.float32)


class _Classified(_ImageRecords):
    def __init__(self, arguments: Arguments, dtype: DType) -> None:
        decoding = arguments.take(_Decoding)
        require(decoding.label_width > 0, f"label_width must be at least 1, but is {decoding.label_width}.")
        require(decoding.aug_seq == "aug_default", "aug_seq='det_aug_default' is for ImageDetRecordIter.")
        super().__init__(arguments, arguments.take(Classification), decoding, dtype)
        self._finishing = arguments.take(_Finishing)
        self._device = CPU if decoding.device_id < 0 else Device("cpu_pinned", decoding.device_id)


class _Detected(_ImageRecords):
    def __init__(self, arguments: Arguments, dtype: DType) -> None:
        decoding = arguments.take(_Decoding, label_width=-1, aug_seq="det_aug_default")
        require(decoding.aug_seq == "det_aug_default", "aug_seq='aug_default' would move images but not their boxes.")
        super().__init__(arguments, arguments.take(Detection), decoding, dtype)
        padding = arguments.take(_LabelPadding)
        labels = (self._label(records.unpack(file.record(offset))[0]) for file, offset in self.samples(0))
        widest = max(map(np.size, labels if self._listed is None else self._listed.values()), default=0)
        width = padding.label_pad_width
        require(not 0 < width < widest, f"label_pad_width is {width}, but the longest label has {widest} numbers.")
        self._label_width, self._filler = 4 + max(widest, width), padding.label_pad_value

    def _row(self, label: Any, image: Pixels) -> Any:
        height, width, channels = image.shape
        filling = np.full(self._label_width - 4 - len(label), self._filler)
        return np.concatenate([[channels, height, width, len(label)], label, filling])


def _iterator(name: str, kind: Callable[..., _ImageRecords], kwargs: dict[str, Any], dtype: DType) -> MXDataIter:
    arguments = Arguments(name, kwargs)
    batching = arguments.take(Batching)
    dtype = batching.dtype or dtype
    source = kind(arguments, dtype)
    if dtype is not dtypes.uint8:
        source.normalize(arguments.take(_Normalizing))
    arguments.finish(depth=2)
    return MXDataIter(source, batching)


def ImageRecordIter(**kwargs: Any) -> MXDataIter:  # noqa: N802
    """Stream batches of images from a record file, decoding and augmenting them on several threads.

    `relight im2rec` makes such files. Without further arguments each image is cropped in the centre, and its RGB values
    stay between 0 and 255. All arguments are keywords, and the first three are required.

    Args:
        path_imgrec: The `.rec` file.
        data_shape: `(channels, height, width)` of the images that it yields.
        batch_size: The number of images in a batch.
        path_imgidx: The `.idx` file. With it, `shuffle` mixes all records, and not just chunks and the records in each.
        shuffle: Whether each epoch has a new order, which depends on `seed`.
        resize: If it is given, the shorter side is resized to this before cropping.
        rand_crop: Whether to crop at a random place.
        rand_mirror: Whether to mirror half of the images, at random.
        mean_r: Is subtracted from the red channel. There are also `mean_g` and `mean_b`.
        std_r: Then divides the red channel. There are also `std_g` and `std_b`.
        scale: Then multiplies every channel.
        dtype: float32 by default. With `"uint8"` nothing is normalized, and with `"int8"` only the mean is subtracted.
        label_width: The number of labels of each image.
        preprocess_threads: The most threads that decode, 4 by default.
        **kwargs: The manual's page on data lists the others, which warp, recolour and share a file among workers.

    Returns:
        A `DataIter`. By default it fills the last batch from the start of the file, and counts that in `pad`.

    Shapes:
        data: `(batch_size, channels, height, width)`.
        label: `(batch_size,)`, or `(batch_size, label_width)` if that is above 1.

    Example:
        >>> import numpy as np
        >>> import mxnet as mx
        >>> with mx.recordio.MXRecordIO("train.rec", "w") as writer:
        ...     for key in range(4):
        ...         writer.write(mx.recordio.pack_img((0, key % 2, key, 0), np.zeros((12, 16, 3), np.uint8)))
        >>> batch = next(mx.io.ImageRecordIter(path_imgrec="train.rec", data_shape=(3, 8, 8), batch_size=4))
        >>> print(batch.data[0].shape, batch.label[0].asnumpy())
        (4, 3, 8, 8) [0. 1. 0. 1.]
    """
    return _iterator("ImageRecordIter", _Classified, kwargs, dtypes.float32)


def ImageRecordUInt8Iter(**kwargs: Any) -> MXDataIter:  # noqa: N802
    """Return `ImageRecordIter(dtype="uint8")`."""
    return _iterator("ImageRecordUInt8Iter", _Classified, kwargs, dtypes.uint8)


def ImageRecordInt8Iter(**kwargs: Any) -> MXDataIter:  # noqa: N802
    """Return `ImageRecordIter(dtype="int8")`."""
    return _iterator("ImageRecordInt8Iter", _Classified, kwargs, dtypes.int8)


def ImageDetRecordIter(**kwargs: Any) -> MXDataIter:  # noqa: N802
    """Stream images and the boxes of their objects from the record file `path_imgrec`.

    A row of labels is the image's channels, height and width, the length of its label, the label, and
    then `label_pad_value` up to `label_pad_width`, which by default fits the longest.
    """
    return _iterator("ImageDetRecordIter", _Detected, kwargs, dtypes.float32)


ImageRecordIter_v1, ImageRecordUInt8Iter_v1 = ImageRecordIter, ImageRecordUInt8Iter
