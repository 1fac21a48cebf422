import numpy as np

from tests.operators.table import FLOATS, Case, Refusal, exactly, uniform

DEFORMABLE, MODULATED = "_contrib_DeformableConvolution", "_contrib_ModulatedDeformableConvolution"
FLOAT = {"dtypes": FLOATS}
AFFINE = {"transform_type": "affine", "sampler_type": "bilinear"}
IMAGES = uniform(2, 4, 4, 3)
PLAIN = {"kernel": (2, 2), "num_filter": 2}
GROUPED = {"kernel": (2, 3), "stride": (2, 1), "dilate": (1, 2), "pad": (1, 2), "num_filter": 4, "num_group": 2}


def pointwise(data, offset, weight):
    """With channels last, a 1x1 window that moves down a row reads the next row, and zeros below the last."""
    return np.pad(data[:, 1:], [(0, 0), (0, 1), (0, 0), (0, 0)]) @ weight[:, 0, 0].T


CASES = [
    Case("GridGenerator", "affine", uniform(2, 6), transform_type="affine", target_shape=(3, 4), **FLOAT),
    Case("GridGenerator", "warp", uniform(2, 2, 3, 4), transform_type="warp", **FLOAT),
    Case(
        "GridGenerator",
        "one pixel",
        uniform(2, 6),
        transform_type="affine",
        target_shape=(1, 1),
        reference=lambda data: (data.reshape(2, 2, 3) @ [-1, -1, 1]).reshape(2, 2, 1, 1),
        **FLOAT,
    ),
    Case("BilinearSampler", "inside and outside", IMAGES, uniform(2, 2, 3, 5), **FLOAT),
    Case(
        "BilinearSampler",
        "on pixels",
        uniform(1, 2, 3, 3),
        exactly([[[[-1, 0, 1]], [[1, 0, -1]]]]),
        smooth=False,
        **FLOAT,
    ),
    Case("SpatialTransformer", "affine", IMAGES, uniform(2, 6, low=-1, high=1), target_shape=(3, 4), **AFFINE, **FLOAT),
    Case(DEFORMABLE, "plain", IMAGES, uniform(2, 8, 3, 2), uniform(2, 4, 2, 2), uniform(2), **PLAIN, **FLOAT),
    Case(
        DEFORMABLE,
        "groups",
        *(IMAGES, uniform(2, 24, 3, 3), uniform(4, 2, 2, 3)),
        num_deformable_group=2,
        no_bias=True,
        **GROUPED,
        **FLOAT,
    ),
    Case(
        DEFORMABLE,
        "offsets start at zero",
        *(IMAGES, exactly(np.zeros((2, 8, 3, 2))), uniform(2, 4, 2, 2), uniform(2)),
        smooth=False,
        **PLAIN,
        **FLOAT,
    ),
    Case(
        DEFORMABLE,
        "channels last",
        *(IMAGES, exactly(np.broadcast_to([1, 0], (2, 4, 4, 2))), uniform(2, 1, 1, 3)),
        kernel=(1, 1),
        num_filter=2,
        no_bias=True,
        layout="NHWC",
        smooth=False,
        reference=pointwise,
        **FLOAT,
    ),
    # MXNet has this layer's gradient only on GPUs.
    Case(
        MODULATED,
        "plain",
        *(IMAGES, uniform(2, 8, 3, 2), uniform(2, 4, 3, 2), uniform(2, 4, 2, 2), uniform(2)),
        mxnet_gradient=False,
        **PLAIN,
        **FLOAT,
    ),
    Case(
        MODULATED,
        "groups",
        *(IMAGES, uniform(2, 48, 3, 3), uniform(2, 24, 3, 3), uniform(4, 2, 2, 3)),
        num_deformable_group=4,
        no_bias=True,
        mxnet_gradient=False,
        **GROUPED,
        **FLOAT,
    ),
]

REFUSED = [
    Refusal("GridGenerator", "no size", uniform(2, 6), transform_type="affine", says="target_shape"),
    Refusal("BilinearSampler", "coordinates last", IMAGES, uniform(2, 3, 5, 2), says="grid has shape"),
    Refusal("SpatialTransformer", "other batch", IMAGES, uniform(1, 6), target_shape=(2, 2), says="loc has", **AFFINE),
    Refusal(
        DEFORMABLE,
        "few offsets",
        IMAGES,
        uniform(2, 4, 3, 2),
        uniform(2, 4, 2, 2),
        uniform(2),
        says="offset has",
        **PLAIN,
    ),
    Refusal(
        DEFORMABLE,
        "uneven groups",
        *(IMAGES, uniform(2, 24, 3, 2), uniform(2, 4, 2, 2), uniform(2)),
        num_deformable_group=3,
        says="num_deformable_group 3 does not divide",
        **PLAIN,
    ),
]
