import numpy as np

from tests.operators.table import FLOATS, Case, Refusal, constant, exactly, uniform

ALIGN, ROTATED, MASKS = "_contrib_ROIAlign", "_contrib_RROIAlign", "_contrib_mrcnn_mask_target"
SENSITIVE, DEFORMABLE = "_contrib_PSROIPooling", "_contrib_DeformablePSROIPooling"
FLOAT = {"dtypes": FLOATS}
IMAGES, DEEP = uniform(2, 2, 5, 6), uniform(2, 8, 5, 6)
# Large, tiny, over every edge, and wholly outside.
BOXES = [[1, 0.5, 1, 9.5, 7.25], [0, 3, 2.5, 3.5, 3], [1, -4.5, -3, 15, 13.5], [0, 20, 1, 24, 5], [0, 1, 0, 10, 8]]
ROIS, INVERTED = constant(BOXES), constant([*BOXES, [1, 7, 5, 2, 1]])
TURNED = constant([[1, 5, 4, 7, 3.5, 30], [0, 1, 8, 13, 9, -100], [0, 6, 5, 0.5, 0, 0]])
BINS = {"pooled_size": (2, 3), "spatial_scale": 0.5}
PARTS = {"spatial_scale": 0.5, "output_dim": 2, "group_size": 2}


def mask_targets(rois, masks, matches, classes):
    """Each bin of these regions has one sample, at the corner where four pixels meet."""
    crops = np.empty((*matches.shape, 3, 3))
    for image, region in np.ndindex(matches.shape):
        x, y = rois[image, region, :2].astype(int)
        crops[image, region] = masks[image, int(matches[image, region]), y : y + 3, x : x + 3]
    means = np.lib.stride_tricks.sliding_window_view(crops, (2, 2), (2, 3)).mean((-1, -2))
    is_own = classes[..., None] == np.arange(3)
    return np.broadcast_arrays(means[:, :, None], is_own[..., None, None])


CASES = [
    Case(ALIGN, "adaptive", IMAGES, INVERTED, **BINS, **FLOAT),
    Case(ALIGN, "two samples", IMAGES, INVERTED, sample_ratio=2, **BINS, **FLOAT),
    Case(ALIGN, "aligned", IMAGES, ROIS, aligned=True, **BINS, **FLOAT),
    Case(ALIGN, "by position", DEEP, ROIS, pooled_size=(2, 2), spatial_scale=0.5, position_sensitive=True, **FLOAT),
    Case(
        ALIGN,
        "a negative image gives zeros",
        IMAGES,
        constant([[-1, 0, 0, 4, 4], [1, 0, 0, 2, 2], [-1, 0, 0, 4, 4]]),
        pooled_size=(1, 1),
        spatial_scale=1,
        sample_ratio=1,
        reference=lambda data, rois: data[1, :, 1:2, 1:2] * np.reshape([0, 1, 0], (3, 1, 1, 1)),
        **FLOAT,
    ),
    Case(ROTATED, "adaptive", IMAGES, TURNED, mxnet_gradient=False, **BINS, **FLOAT),
    Case(ROTATED, "two samples", IMAGES, TURNED, sampling_ratio=2, mxnet_gradient=False, **BINS, **FLOAT),
    Case("ROIPooling", "regions", IMAGES, INVERTED, **BINS, **FLOAT),
    Case(
        "ROIPooling", "absent images", IMAGES, constant([[-1, 0, 0, 4, 4], BOXES[0], [2, 0, 0, 4, 4]]), **BINS, **FLOAT
    ),
    Case("ROIPooling", "the first tie wins", exactly(np.ones((2, 1, 5, 6))), ROIS, smooth=False, **BINS, **FLOAT),
    Case(SENSITIVE, "a group for each bin", DEEP, INVERTED, spatial_scale=0.5, output_dim=2, pooled_size=2, **FLOAT),
    Case(SENSITIVE, "shared groups", DEEP, ROIS, pooled_size=3, **PARTS, **FLOAT),
    Case(SENSITIVE, "spare channels", uniform(2, 9, 5, 6), ROIS, pooled_size=2, **PARTS, **FLOAT),
    Case(DEFORMABLE, "unmoved", DEEP, INVERTED, pooled_size=3, sample_per_part=2, no_trans=True, **PARTS, **FLOAT),
    Case(DEFORMABLE, "moved", DEEP, ROIS, uniform(5, 2, 2, 2), pooled_size=2, trans_std=0.1, **PARTS, **FLOAT),
    Case(
        DEFORMABLE,
        "classes and parts",
        *(DEEP, ROIS, uniform(5, 4, 2, 2)),
        pooled_size=3,
        part_size=2,
        sample_per_part=2,
        trans_std=0.1,
        **PARTS,
        **FLOAT,
    ),
    Case(
        MASKS,
        "two images",
        constant([[[0, 0, 2, 2], [3, 1, 5, 3]], [[1, 2, 3, 4], [0, 1, 2, 3]]]),
        *(constant(IMAGES), constant([[1, 0], [0, 1]]), constant([[2, 0], [1, -1]])),
        num_rois=2,
        num_classes=3,
        mask_size=(2, 2),
        sample_ratio=1,
        reference=mask_targets,
        **FLOAT,
    ),
]

REFUSED = [
    Refusal(ALIGN, "no image numbers", IMAGES, uniform(3, 4), says="rois has shape", **BINS),
    Refusal(ALIGN, "no such image", IMAGES, constant([[2, 0, 0, 1, 1]]), says="image 2 is out of bounds", **BINS),
    Refusal(ALIGN, "vast region", IMAGES, constant([[0, 0, 0, 1e9, 1e9]]), says="points a side", **BINS),
    Refusal(ALIGN, "uneven channels", IMAGES, ROIS, position_sensitive=True, says="shared out", **BINS),
    Refusal("ROIPooling", "no bins", IMAGES, ROIS, pooled_size=(0, 2), spatial_scale=1, says="positive height"),
    Refusal(SENSITIVE, "few channels", IMAGES, ROIS, pooled_size=2, says="makes 8", **PARTS),
    Refusal(DEFORMABLE, "odd moves", DEEP, ROIS, uniform(5, 3, 2, 2), pooled_size=2, says="an x and a y", **PARTS),
]
