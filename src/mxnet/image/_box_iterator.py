"""An iterator over images and the boxes of their objects."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mxnet import _boxes
from mxnet._boxes import Objects
from mxnet._errors import TypeAssertionError
from mxnet.image._augmenters import channel_values
from mxnet.image._box_augmenters import CreateDetAugmenter
from mxnet.image._iterator import ImageIter, _Sample, augmenters
from mxnet.io import DataDesc
from mxnet.ndarray import NDArray
from relight._engine import FormatError
from relight._engine.formats import Path
from relight._engine.operators import Pixels, opencv


class ImageDetIter(ImageIter):
    """An `ImageIter` for detection, with the augmenters of `CreateDetAugmenter`.

    A stored label is `[header width, object width, ...]` and then each object's class, left, top, right, bottom
    and any more. In a batch each object has a row, and rows of -1 fill up to `label_shape`, which fits every image.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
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
        label_name: str = "label",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        sources = path_imgrec, path_imglist, path_root, path_imgidx
        steps = augmenters(aug_list, CreateDetAugmenter, data_shape, kwargs)
        order, names = (shuffle, part_index, num_parts), (data_name, label_name)
        super().__init__(
            batch_size, data_shape, 1, *sources, *order, steps, imglist, *names, "float32", last_batch_handle
        )
        self.reset()
        shapes = {self._parse_label(label).shape for label, _ in self._rest_of_epoch()}
        if len(widths := {width for _, width in shapes}) != 1:
            raise FormatError(
                f"there must be images, whose objects have one width, but the widths are {sorted(widths)}."
            )
        self._set_label_shape(max(shapes))
        self.reset()

    def reshape(self, data_shape: Sequence[int] | None = None, label_shape: Sequence[int] | None = None) -> None:
        """Change the shape of a sample in a batch. The augmenters must be made to agree with `data_shape`."""
        if data_shape is not None:
            self.check_data_shape(data_shape)
            self.data_shape = tuple(data_shape)
            self.provide_data = [DataDesc(self.provide_data[0][0], (self.batch_size, *data_shape))]
        if label_shape is not None:
            self.check_label_shape(label_shape)
            self._set_label_shape(label_shape)

    def check_label_shape(self, label_shape: Sequence[int]) -> None:
        """Refuse a shape that has room for fewer objects than the present one, or for objects of another width."""
        count, width = self.label_shape
        if len(label_shape) != 2 or label_shape[0] < count or label_shape[1] != width:
            raise ValueError(f"label_shape must be ({count} or more, {width}), but is {label_shape}.")

    def sync_label_shape(self, it: "ImageDetIter", verbose: bool = False) -> "ImageDetIter":
        """Give this iterator and another the larger of their label shapes, and return the other."""
        if not isinstance(it, ImageDetIter):
            raise TypeAssertionError(f"expected an ImageDetIter, but got {type(it).__name__}.")
        shape = max(self.label_shape[0], it.label_shape[0]), self.label_shape[1]
        it.reshape(label_shape=shape)
        self.reshape(label_shape=shape)
        if verbose:
            logging.getLogger("mxnet.image").info("label_shape is now %s.", shape)
        return it

    def augmentation_transform(self, data: Any, label: Any) -> tuple[Any, Any]:  # type: ignore[override]
        """Apply the augmenters."""
        sample = data, label
        for augment in self.auglist:
            sample = augment(*sample)
        return sample

    def draw_next(
        self,
        color: Sequence[float] | None = None,
        thickness: int = 2,
        mean: Any = None,
        std: Any = None,
        clip: bool = True,
        waitKey: int | None = None,
        window_name: str = "draw_next",
        id2labels: Mapping[int, str] | None = None,
    ) -> Iterator[Pixels]:
        """Yield the epoch's remaining images as NumPy BGR, augmented, with their boxes drawn in `color` (RGB).

        `mean` and `std` undo the normalization. Given `waitKey`, each is also shown for so many milliseconds.
        """
        cv2, mean, std = opencv(), channel_values("mean", mean), channel_values("std", std)
        for label, encoded in self._rest_of_epoch():
            augmented, objects = self.augmentation_transform(self.imdecode(encoded), self._parse_label(label))
            values = augmented.asnumpy() * (1 if std is None else std) + (0 if mean is None else mean)
            image = (values.clip(0, 255) if clip else values)[:, :, ::-1].astype(np.uint8, order="C")
            for kind, *box in objects[objects[:, 1] >= 0, :5].tolist():
                left, top, right, bottom = (
                    int(at * size) for at, size in zip(box, image.shape[1::-1] * 2, strict=True)
                )
                ink = tuple(color)[::-1] if color else (np.random.rand(3) * 255).tolist()
                cv2.rectangle(image, (left, top), (right, bottom), ink, thickness)
                if name := (id2labels or {}).get(int(kind)):
                    cv2.putText(image, name, (left + 5, top + 17), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 255), 2)
            if waitKey is not None:
                cv2.imshow(window_name, image)
                cv2.waitKey(waitKey)
            yield image

    def _set_label_shape(self, shape: Sequence[int]) -> None:
        self.label_shape = tuple(shape)
        self.provide_label = [DataDesc(self.provide_label[0][0], (self.batch_size, *shape))]

    def _rest_of_epoch(self) -> Iterator[tuple[Any, bytes]]:
        return iter(self.next_sample, None)  # It ends with the StopIteration that the method raises.

    def _parse_label(self, label: Any) -> Objects:
        try:
            return _boxes.split_label(label)[1]
        except FormatError as error:
            raise FormatError(f"{self._last_read}: {error}") from None

    def _check_valid_label(self, label: Objects) -> None:
        if not ((label[:, 0] >= 0) & (_boxes.areas(label) > 0)).any():
            raise RuntimeError("it has no objects.")

    def _prepare(self, image: NDArray, label: Any) -> _Sample | None:
        if not self._passes(self.check_valid_image, [image]):
            return None
        image, objects = self.augmentation_transform(image, self._parse_label(label))
        if not self._passes(self._check_valid_label, objects):
            return None
        rows = np.full(self.label_shape, -1, np.float32)
        rows[: len(objects)] = objects
        return image, rows
