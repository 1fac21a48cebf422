import numpy as np

from tests.operators.table import FLOATS, Case, Refusal, constant, positive, uniform

LUMA = np.array([0.299, 0.587, 0.114])
# MXNet passes the head gradient through all of these unchanged; finite differences check ours.
TRUE = {"dtypes": FLOATS, "mxnet_gradient": False}


def by(factor):
    return {"min_factor": factor, "max_factor": factor}


CASES = [
    Case("_image_random_brightness", "fixed", uniform(2, 3, 3), **by(1.5), **TRUE),
    Case(
        "_image_random_brightness",
        "bytes saturate",
        constant([[[3, 200, 90]]]),
        **by(1.5),
        dtypes=["uint8"],
        reference=lambda _: np.array([[[4, 255, 135]]]),
    ),
    Case("_image_random_contrast", "colour", uniform(2, 3, 3), **by(0.25), **TRUE),
    Case("_image_random_contrast", "grey", uniform(2, 3, 1), **by(1.5), **TRUE),
    Case(  # MXNet's grey is the blue term alone.
        "_image_random_saturation",
        "colour",
        uniform(2, 3, 3),
        **by(0.25),
        dtypes=FLOATS,
        reference=lambda data: 0.25 * data + 0.75 * (data @ LUMA)[..., None],
    ),
    Case("_image_random_saturation", "grey", uniform(2, 3, 1), **by(0.25), **TRUE),
    Case("_image_random_hue", "colour", positive(3, 4, 3), **by(0.3), **TRUE),
    Case("_image_random_hue", "grey", positive(3, 4, 1), **by(0.3), dtypes=FLOATS, reference=lambda data: data),
    Case(
        "_image_random_color_jitter",
        "all four",
        positive(3, 4, 3),
        brightness=0.5,
        contrast=0.5,
        saturation=0.5,
        hue=0.2,
        dtypes=FLOATS,
        random=True,
    ),
    Case(
        "_image_random_color_jitter",
        "nothing",
        uniform(2, 2, 3),
        **dict.fromkeys(["brightness", "contrast", "saturation", "hue"], 0),
        reference=lambda data: data,
    ),
    Case("_image_adjust_lighting", "colour", uniform(2, 3, 3), alpha=(0.05, -0.5, 1), dtypes=FLOATS),
    Case(
        "_image_adjust_lighting",
        "bytes saturate",
        constant([[[3, 200, 90]]]),
        alpha=(1, 0, 0),
        dtypes=["uint8"],
        reference=lambda _: np.array([[[0, 167, 57]]]),
    ),
    Case("_image_random_lighting", "colour", uniform(2, 3, 3), dtypes=FLOATS, random=True),
]

REFUSED = [
    Refusal("_image_random_hue", "channels first", uniform(3, 4, 4), says="1 or 3 channels", **by(1)),
    Refusal("_image_adjust_lighting", "two values", uniform(2, 2, 3), alpha=(1, 2), says="needs 3 values"),
]
