import numpy as np

from tests.operators.table import FLOATS, Case, Refusal, constant, uniform

BOX = {"x": 1, "y": 2, "width": 3, "height": 2}
MARGINS = {"top": 1, "bot": 2, "left": 3, "right": 0}
# MXNet has no true gradient for any of these but crop; finite differences check ours.
LINEAR = {"dtypes": FLOATS, "mxnet_gradient": False}

CASES = [
    Case("_image_crop", "image", uniform(4, 5, 3), **BOX),
    Case("_image_crop", "batch", uniform(2, 5, 4, 1), **BOX),
    Case("_image_flip_left_right", "odd width", uniform(2, 3, 3), reference=lambda data: data[:, ::-1]),
    Case("_image_flip_top_bottom", "grey", uniform(3, 2, 1), reference=lambda data: data[::-1]),
    Case("_image_random_flip_left_right", "colour", uniform(2, 3, 3), random=True),
    Case("_image_random_flip_top_bottom", "colour", uniform(3, 2, 3), random=True),
    Case("_image_resize", "batch", uniform(2, 4, 3, 3), size=(5, 2), **LINEAR),
    Case("_image_resize", "shorter side", uniform(6, 4, 1), size=3, keep_ratio=True, interp=2, **LINEAR),
    Case("_cvimresize", "nearest", uniform(4, 5, 3), w=3, h=7, interp=0, **LINEAR),
    Case("_cvimresize", "areas", uniform(7, 5, 3), w=2, h=3, interp=3, **LINEAR),
    Case("_cvimresize", "areas, growing one way", uniform(7, 3, 3), w=5, h=3, interp=3, **LINEAR),
    Case("_cvimresize", "Lanczos", uniform(5, 4, 1), w=6, h=3, interp=4, **LINEAR),
    Case("_cvimresize", "many channels", uniform(3, 4, 5), w=3, h=5, **LINEAR),
    Case(
        "_cvimresize",
        "integers round",
        constant([[[0], [5]]]),
        w=4,
        h=1,
        dtypes=["uint8", "int8", "int64"],
        reference=lambda _: np.reshape([0, 1, 4, 5], (1, 4, 1)),
    ),
    Case("_cvcopyMakeBorder", "colour", uniform(2, 2, 3), values=(1, 2, 3, 4), **MARGINS, **LINEAR),
    Case(
        "_cvcopyMakeBorder",
        "saturated",
        constant([[[4]]]),
        value=300,
        dtypes=["uint8"],
        reference=lambda data: np.pad(data, [(1, 2), (3, 0), (0, 0)], constant_values=255),
        **MARGINS,
    ),
    Case("_cvcopyMakeBorder", "reflected twice over", uniform(2, 3, 1), type=4, **MARGINS, **LINEAR),
]

REFUSED = [
    Refusal("_image_crop", "outside", uniform(3, 5, 3), says="do not lie within an image of 5 by 3", **BOX),
    Refusal("_image_flip_left_right", "batch", uniform(2, 2, 2, 3), says="one image"),
    Refusal("_image_resize", "no size", uniform(2, 2, 3), says="size must be"),
    Refusal("_cvimresize", "nothing left", uniform(2, 2, 3), w=0, h=1, says="at least 1"),
    Refusal("_cvimresize", "unknown method", uniform(2, 2, 3), w=1, h=1, interp=9, says="interp must be"),
    Refusal("_cvcopyMakeBorder", "unknown border", uniform(2, 2, 3), type=5, says="type must be", **MARGINS),
]
