"""How `ImageDetRecordIter` changes an image together with the boxes of its objects."""

import dataclasses
import math
from random import Random
from typing import Any, Literal, NamedTuple

import numpy as np

from mxnet import _boxes
from mxnet._boxes import Objects, Window
from mxnet.io._augment import Augmentation, blend, shift_hls
from mxnet.io._settings import require
from relight._engine import cached_property
from relight._engine.operators import Pixels

_Range = tuple[float, float]
_LEAST_PADDING = 1.05


class _Sampler(NamedTuple):
    """One way of cropping. Some object's overlap and coverages must lie in their ranges."""

    trials: int
    scales: _Range
    aspect_ratios: _Range
    overlaps: _Range
    sample_coverages: _Range
    object_coverages: _Range

    def draw(self, image_ratio: float, rng: Random) -> Window:
        scale = max(rng.uniform(*self.scales), 1e-6)
        low, high = (ratio / image_ratio for ratio in self.aspect_ratios)
        stretch = math.sqrt(rng.uniform(max(low, scale**2), min(high, scale**-2)))
        width, height = min(scale * stretch, 1), min(scale / stretch, 1)
        return Window(rng.uniform(0, 1 - width), rng.uniform(0, 1 - height), width, height)

    def accepts(self, window: Window, objects: Objects) -> bool:
        shared, own, cropped = _boxes.areas_within(objects, window), _boxes.areas(objects), window.width * window.height
        measures = np.minimum([shared / (own + cropped - shared), shared / cropped, shared / own], 1).T
        low, high = np.transpose([self.overlaps, self.sample_coverages, self.object_coverages])
        return bool(((low <= measures) & (measures <= high)).all(axis=1).any())


@dataclasses.dataclass(frozen=True)
class Detection(Augmentation):
    """Resizes, recolours, mirrors, pads, crops and fits to the shape, in that order."""

    fill_value: int = 127
    max_random_hue: int = 0
    random_hue_prob: float = 0
    max_random_saturation: int = 0
    random_saturation_prob: float = 0
    max_random_illumination: int = 0
    random_illumination_prob: float = 0
    max_random_contrast: float = 0
    random_contrast_prob: float = 0
    rand_mirror_prob: float = 0
    rand_pad_prob: float = 0
    max_pad_scale: float = 1
    rand_crop_prob: float = 0
    num_crop_sampler: int = 1
    max_crop_trials: tuple[int, ...] = (25,)
    min_crop_scales: tuple[float, ...] = (0,)
    max_crop_scales: tuple[float, ...] = (1,)
    min_crop_aspect_ratios: tuple[float, ...] = (1,)
    max_crop_aspect_ratios: tuple[float, ...] = (1,)
    min_crop_overlaps: tuple[float, ...] = (0,)
    max_crop_overlaps: tuple[float, ...] = (1,)
    min_crop_sample_coverages: tuple[float, ...] = (0,)
    max_crop_sample_coverages: tuple[float, ...] = (1,)
    min_crop_object_coverages: tuple[float, ...] = (0,)
    max_crop_object_coverages: tuple[float, ...] = (1,)
    crop_emit_mode: Literal["center", "overlap"] = "center"
    emit_overlap_thresh: float = 0.3
    resize_mode: Literal["force", "shrink", "fit"] = "force"

    def __post_init__(self) -> None:
        super().__post_init__()
        for sampler in self._samplers:
            for name in _Sampler._fields[1:]:
                low, high = getattr(sampler, name)
                require(0 <= low <= high, f"crop_{name} cannot run from {low} to {high}.")

    def __call__(self, image: Pixels, label: Any, rng: Random) -> tuple[Pixels, Any]:
        header, objects = _boxes.split_label(label)
        image = self._recoloured(self._rescaled(image, rng), rng)
        if rng.random() < self.rand_mirror_prob:
            image, objects = image[:, ::-1], _boxes.mirrored(objects)
        if rng.random() < self.rand_pad_prob and (scale := rng.uniform(1, self.max_pad_scale)) >= _LEAST_PADDING:
            image, objects = self._zoomed_out(image, objects, scale, rng)
        if rng.random() < self.rand_crop_prob:
            image, objects = self._cropped(image, objects, rng)
        return self._fitted(image, rng), np.concatenate([header, objects.ravel()])

    @cached_property
    def _samplers(self) -> list[_Sampler]:
        def each(name: str) -> Any:
            values, count = getattr(self, name), self.num_crop_sampler
            require(len(values) in (1, count), f"{name} has {len(values)} values, but num_crop_sampler is {count}.")
            return values * count if len(values) == 1 else values

        ranges = [zip(each(f"min_crop_{name}"), each(f"max_crop_{name}"), strict=True) for name in _Sampler._fields[1:]]
        return [_Sampler(*row) for row in zip(each("max_crop_trials"), *ranges, strict=True)]

    def _recoloured(self, image: Pixels, rng: Random) -> Pixels:
        def draw(limit: float, chance: float) -> float:
            return rng.uniform(-limit, limit) if rng.random() < chance else 0

        shifts = (
            int(draw(self.max_random_hue, self.random_hue_prob)),
            int(draw(self.max_random_illumination, self.random_illumination_prob)),
            int(draw(self.max_random_saturation, self.random_saturation_prob)),
        )
        image = shift_hls(image, *shifts) if any(shifts) else image
        gain = draw(self.max_random_contrast, self.random_contrast_prob)
        return blend(image, 1 + gain, 0.0) if gain else image

    def _zoomed_out(self, image: Pixels, objects: Objects, scale: float, rng: Random) -> tuple[Pixels, Objects]:
        rows, columns, _ = image.shape
        height, width = int(rows * scale), int(columns * scale)
        top, left = rng.randint(0, height - rows), rng.randint(0, width - columns)
        window = Window(-left / columns, -top / rows, width / columns, height / rows)
        padded = self._padded(image, top, height - rows - top, left, width - columns - left)
        return padded, _boxes.seen_through(objects, window)

    def _cropped(self, image: Pixels, objects: Objects, rng: Random) -> tuple[Pixels, Objects]:
        rows, columns, _ = image.shape
        for sampler in rng.sample(self._samplers, len(self._samplers)):
            for _ in range(sampler.trials):
                drawn = sampler.draw(columns / rows, rng)
                left, top, width, height = (int(a * b) for a, b in zip(drawn, (columns, rows) * 2, strict=True))
                if not (width and height):
                    continue
                window = Window(left / columns, top / rows, width / columns, height / rows)
                kept = self._kept(objects, window)
                if not len(objects) or (len(kept) and sampler.accepts(window, objects)):
                    return image[top : top + height, left : left + width], _boxes.seen_through(kept, window)
        return image, objects

    def _kept(self, objects: Objects, window: Window) -> Objects:
        if self.crop_emit_mode == "overlap":
            return objects[_boxes.areas_within(objects, window) > self.emit_overlap_thresh * _boxes.areas(objects)]
        centres = (objects[:, 1:3] + objects[:, 3:5]) / 2 - window[:2]
        return objects[((centres >= 0) & (centres < window[2:])).all(axis=1)]

    def _fitted(self, image: Pixels, rng: Random) -> Pixels:
        _, height, width = self.data_shape
        if self.resize_mode != "force":
            sizes = np.array(image.shape[:2], np.float32)
            scale = (np.array([height, width], np.float32) / sizes).min()
            if self.resize_mode == "shrink" and scale >= 1:
                return image
            height, width = (scale * sizes).astype(int).tolist()
        return self._resized(image, height, width, rng)
