import numpy as np

from tests.operators.table import FLOATS, Case, Refusal, constant, uniform

COLOURS = {"mean": (0.5, -1, 0.25), "std": (0.5, 2, 4)}

CASES = [
    # The output is float32 whatever comes in, which is too coarse for finite differences.
    Case("_image_to_tensor", "image", uniform(2, 4, 3), mxnet_gradient=False, smooth=False),
    Case("_image_to_tensor", "batch", uniform(2, 3, 4, 1), mxnet_gradient=False, smooth=False),
    Case("_image_to_tensor", "full range", constant([[[0, 128, 255]]]), dtypes=["uint8"]),
    Case("_image_normalize", "by channel", uniform(3, 2, 4), dtypes=FLOATS, **COLOURS),
    Case("_image_normalize", "batch", uniform(2, 3, 2, 4), dtypes=FLOATS, **COLOURS),
    Case("_image_normalize", "one value for all", uniform(3, 2, 2), mean=(0.5,), std=(2,), dtypes=FLOATS),
    Case("_image_normalize", "grey", uniform(2, 1, 3, 3), mean=0.25, std=0.5, dtypes=FLOATS),
    Case("_image_normalize", "defaults", uniform(3, 2, 2), reference=lambda data: data),
    Case("_image_normalize", "integers truncate", constant([[[9, 4]]]), mean=0.5, std=2, dtypes=["uint8", "int32"]),
    Case(
        "_image_normalize",
        "two channels",
        uniform(2, 3, 3),
        mean=(1, 2),
        dtypes=FLOATS,
        reference=lambda data: data - np.reshape([1, 2], (2, 1, 1)),
    ),
]

REFUSED = [
    Refusal("_image_to_tensor", "no channels", uniform(4, 4), says="has 2 axes"),
    Refusal("_image_normalize", "no channels", uniform(4, 4), says="has 2 axes"),
    Refusal("_image_normalize", "channels last", uniform(4, 4, 3), says="each of the 4 channels", **COLOURS),
    Refusal("_image_normalize", "no values", uniform(3, 4, 4), std=(), says="std needs one value"),
]
