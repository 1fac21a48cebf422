"""Augmenters for detection, which change an image together with its label; see `mxnet._boxes`."""

import math
import random
import warnings
from collections.abc import Sequence
from typing import Any

from mxnet import _boxes
from mxnet import ndarray as nd
from mxnet._boxes import Objects, Window
from mxnet._errors import ValueAssertionError
from mxnet._kinds import classic_code
from mxnet.image._augmenters import Augmenter, Described, ForceResizeAug, ResizeAug, colour_augmenters
from mxnet.image._functions import copyMakeBorder, fixed_crop

_Labelled = tuple[Any, Any]


class DetAugmenter(Described):
    """The base class of augmenters for detection.

    A label is a NumPy array with a row for each object: class, left, top, right, bottom, as shares of the image.
    """

    def __call__(self, src: Any, label: Any) -> _Labelled:
        """Return the changed image and label."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__.")


class DetBorrowAug(DetAugmenter):
    """Applies an `Augmenter` that moves no object."""

    def __init__(self, augmenter: Augmenter) -> None:
        if not isinstance(augmenter, Augmenter):
            raise TypeError(f"expected an Augmenter, but got {type(augmenter).__name__}.")
        super().__init__()
        self.augmenter = augmenter

    def dumps(self) -> Any:
        """Return a list of the name of the class, and what the augmenter dumps."""
        return [type(self).__name__.lower(), self.augmenter.dumps()]

    def __call__(self, src: Any, label: Any) -> _Labelled:
        return self.augmenter(src), label


class DetRandomSelectAug(DetAugmenter):
    """Applies one of some augmenters, or with probability `skip_prob`, none."""

    def __init__(self, aug_list: Any, skip_prob: float = 0) -> None:
        super().__init__(skip_prob=skip_prob)
        self.aug_list = list(aug_list) if isinstance(aug_list, list | tuple) else [aug_list]
        if not all(isinstance(each, DetAugmenter) for each in self.aug_list):
            raise ValueError("aug_list may hold only DetAugmenters. Wrap an Augmenter in DetBorrowAug.")
        self.skip_prob = skip_prob if self.aug_list else 1

    def dumps(self) -> Any:
        """Return a list of the name of the class, and what the augmenters dump."""
        return [type(self).__name__.lower(), [each.dumps() for each in self.aug_list]]

    def __call__(self, src: Any, label: Any) -> _Labelled:
        if random.random() < self.skip_prob:
            return src, label
        random.shuffle(self.aug_list)  # A choice would do, but this draws what MXNet drew from the same seed.
        return self.aug_list[0](src, label)


class DetHorizontalFlipAug(DetAugmenter):
    """With probability `p`, swaps left and right."""

    p: float

    def __init__(self, p: float) -> None:
        self._configure(p=p)

    @classic_code
    def __call__(self, src: Any, label: Any) -> _Labelled:
        return (nd.image.flip_left_right(src), _boxes.mirrored(label)) if random.random() < self.p else (src, label)


class _Reframing(DetAugmenter):
    """Tries random frames, whose area is a multiple of the image's, until one will do."""

    aspect_ratio_range: Sequence[float]
    area_range: Sequence[float]
    max_attempts: int

    def _set_ranges(self, least_area: float, **settings: Any) -> None:
        for name in "aspect_ratio_range", "area_range":
            if not isinstance(settings[name], list | tuple):
                settings[name] = (settings[name],) * 2
        self._configure(**settings)
        ratios, areas = self.aspect_ratio_range, self.area_range
        self.enabled = 0 < ratios[0] <= ratios[1] and areas[0] <= areas[1] and areas[1] > least_area
        if not self.enabled:
            warnings.warn(f"{type(self).__name__} can do nothing with areas {areas} and ratios {ratios}.", stacklevel=3)

    def __call__(self, src: Any, label: Any) -> _Labelled:
        rows, columns = src.shape[:2]
        for _ in range(self.max_attempts if self.enabled else 0):
            ratio = random.uniform(*self.aspect_ratio_range)
            low, high = (round(math.sqrt(share * rows * columns / ratio)) for share in self.area_range)
            if reframed := self._attempt(src, label, ratio, low, high):
                return reframed
        return src, label

    def _attempt(self, src: Any, label: Objects, ratio: float, low: int, high: int) -> _Labelled | None:
        """Try a frame in this ratio of width to height, with a height between two limits."""
        raise NotImplementedError


def _up_to(low: int, high: int) -> int:
    return random.randint(low, high) if low < high else high


class DetRandomCropAug(_Reframing):
    """Crops so that each object that stays in view has more than `min_object_covered` of its area there.

    Objects with no more than `min_eject_coverage` in view leave the label.
    """

    min_object_covered: float
    min_eject_coverage: float

    def __init__(
        self,
        min_object_covered: float = 0.1,
        aspect_ratio_range: Any = (0.75, 1.33),
        area_range: Any = (0.05, 1.0),
        min_eject_coverage: float = 0.3,
        max_attempts: int = 50,
    ) -> None:
        self._set_ranges(
            0,
            min_object_covered=min_object_covered,
            aspect_ratio_range=aspect_ratio_range,
            area_range=area_range,
            min_eject_coverage=min_eject_coverage,
            max_attempts=max_attempts,
        )

    def _attempt(self, src: Any, label: Objects, ratio: float, low: int, high: int) -> _Labelled | None:
        rows, columns = src.shape[:2]
        least, most = (share * rows * columns for share in self.area_range)
        height = _up_to(low, min(high, rows, math.ceil((columns + 0.5) / ratio) - 1))
        height += height * round(height * ratio) < least  # Rounding may have taken the area just out of its range.
        height -= height * round(height * ratio) > most
        width = round(height * ratio)
        if not (max(least, 2) <= height * width <= most and height <= rows and width <= columns):
            return None
        top, left = random.randint(0, rows - height), random.randint(0, columns - width)
        window = Window(left / columns, top / rows, width / columns, height / rows)
        objects = label[_boxes.areas(label) > 0]
        areas = _boxes.areas(objects)
        in_view = _boxes.areas_within(objects, window) / areas
        judged = in_view[(in_view > 0) & (areas * rows * columns > 2)]  # Specks have no say.
        kept = objects[in_view > max(self.min_eject_coverage, 0)]
        if not (len(judged) and len(kept) and judged.min() > self.min_object_covered):
            return None
        return fixed_crop(src, left, top, width, height), _boxes.seen_through(kept, window)


class DetRandomPadAug(_Reframing):
    """Puts the image somewhere on a larger canvas of the colour `pad_val`."""

    pad_val: Any

    def __init__(
        self,
        aspect_ratio_range: Any = (0.75, 1.33),
        area_range: Any = (1.0, 3.0),
        max_attempts: int = 50,
        pad_val: Any = (128, 128, 128),
    ) -> None:
        self._set_ranges(
            1, aspect_ratio_range=aspect_ratio_range, area_range=area_range, max_attempts=max_attempts, pad_val=pad_val
        )

    def _attempt(self, src: Any, label: Objects, ratio: float, low: int, high: int) -> _Labelled | None:
        rows, columns = src.shape[:2]
        wide_enough = low if round(low * ratio) >= columns else math.ceil((columns + 0.5) / ratio) - 1
        height = _up_to(max(wide_enough, rows), high)
        width = round(height * ratio)
        if height < rows + 2 or width < columns + 2:
            return None
        top, left = random.randint(0, height - rows), random.randint(0, width - columns)
        padded = copyMakeBorder(src, top, height - rows - top, left, width - columns - left, values=self.pad_val)
        return padded, _boxes.seen_through(label, Window(-left / columns, -top / rows, width / columns, height / rows))


def CreateMultiRandCropAugmenter(  # noqa: N802
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 1.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    skip_prob: float = 0,
) -> DetRandomSelectAug:
    """Return a choice among `DetRandomCropAug`s. An argument that is a list has a value for each of them."""
    given = min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts
    columns = [each if isinstance(each, list) else [each] for each in given]
    count = max(map(len, columns))
    if any(len(column) not in (1, count) for column in columns):
        raise ValueAssertionError(
            f"the lists must have the same length, but have {[len(column) for column in columns]}."
        )
    rows = zip(*(column * (count // len(column)) for column in columns), strict=True)
    return DetRandomSelectAug([DetRandomCropAug(*row) for row in rows], skip_prob)


def CreateDetAugmenter(  # noqa: N802
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: float = 0,
    rand_pad: float = 0,
    rand_gray: float = 0,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    pca_noise: float = 0,
    hue: float = 0,
    inter_method: int = 2,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 3.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    pad_val: Any = (127, 127, 127),
) -> list[DetAugmenter]:
    """List the augmenters that crop, mirror, pad, resize to `data_shape`, cast, recolour and normalize, as asked.

    `rand_crop`, `rand_pad` and `rand_gray` are probabilities.
    """
    steps: list[Any] = [ResizeAug(resize, inter_method)] if resize > 0 else []
    if rand_crop > 0:
        crop = min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts
        steps.append(CreateMultiRandCropAugmenter(*crop, skip_prob=1 - rand_crop))
    if rand_mirror:
        steps.append(DetHorizontalFlipAug(0.5))
    if rand_pad > 0:
        pad = DetRandomPadAug(aspect_ratio_range, (1.0, area_range[1]), max_attempts, pad_val)
        steps.append(DetRandomSelectAug(pad, skip_prob=1 - rand_pad))
    steps.append(ForceResizeAug((data_shape[2], data_shape[1]), inter_method))
    steps += colour_augmenters((brightness, contrast, saturation), hue, pca_noise, rand_gray, mean, std)
    return [step if isinstance(step, DetAugmenter) else DetBorrowAug(step) for step in steps]
