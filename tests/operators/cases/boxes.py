import numpy as np

from tests.operators.table import FLOATS, Case, Input, Refusal, constant, exactly, positive, uniform

NMS, IOU, MATCHING = "_contrib_box_nms", "_contrib_box_iou", "_contrib_bipartite_matching"
ENCODE, DECODE = "_contrib_box_encode", "_contrib_box_decode"
FLOAT = {"dtypes": FLOATS}


def boxes(*shape, before=()):
    """Corners within 0 to 1, on a coarse grid so that many overlap, after a column for each pool in `before`."""

    def draw(rng, kind):
        start = rng.randint(1, 14, (*shape, 2))
        corners = np.concatenate([start, start + rng.randint(9, 18, start.shape)], -1) / 32
        return np.concatenate([*(rng.choice(pool, (*shape, 1)) for pool in before), corners], -1)

    return Input(draw)


def detections(*shape):
    """Rows of (id, score, corners), with tied scores."""
    return boxes(*shape, before=([-1, 0, 1, 2], np.arange(-1, 8) / 8))


# Finite differences need every score, id and overlap to be clear of a decision.
CLEAR = exactly([[0.5, 1, 1, 3, 3], [0.75, 1.25, 1, 3, 3.5], [-1, 0, 0, 1, 1], [0.25, -2, 4, 1, 5]])
COLUMNS = {"score_index": 0, "coord_start": 1}
DECIDES = {"smooth": False, **FLOAT}

CASES = [
    Case(NMS, "defaults", detections(2, 3, 12), **DECIDES),
    Case(NMS, "by id", detections(2, 30), id_index=0, overlap_thresh=0.3, **DECIDES),
    Case(NMS, "background", detections(2, 30), id_index=0, background_id=1, force_suppress=True, **DECIDES),
    Case(NMS, "topk", detections(2, 40), id_index=0, topk=5, valid_thresh=0.125, **DECIDES),
    Case(NMS, "topk of 0", detections(4), topk=0, **DECIDES),
    Case(NMS, "nothing valid", detections(2, 4), valid_thresh=1, **DECIDES),
    Case(NMS, "centres", detections(12), in_format="center", out_format="center", **DECIDES),
    Case(NMS, "to corners", detections(12), in_format="center", mxnet_gradient=False, **DECIDES),
    Case(NMS, "an overlap at the threshold stays", exactly([[2, 0, 0, 2, 1], [1, 0, 0, 1, 1]]), **COLUMNS, **DECIDES),
    Case(NMS, "other columns", CLEAR, **COLUMNS, **FLOAT),
    Case(
        NMS,
        "to centres, also left of zero",
        CLEAR,
        out_format="center",
        reference=lambda data: np.array([[0.75, 2.125, 2.25, 1.75, 2.5], [0.25, -0.5, 4.5, 3, 1], *[[-1] * 5] * 2]),
        **COLUMNS,
        **FLOAT,
    ),
    Case(IOU, "corners", boxes(2, 3), boxes(4), **DECIDES),
    Case(IOU, "centres", boxes(3), boxes(2, 2), format="center", **DECIDES),
    Case(IOU, "no area", *[exactly([[1, 1, 1, 1], [2, 2, 0, 0], [2, 0, 0, 2], [0, 0, 2, 2], [-1] * 4])] * 2, **DECIDES),
    Case(MATCHING, "highest first", uniform(2, 2, 5, 4), threshold=0.5, **DECIDES),
    Case(MATCHING, "lowest first", uniform(3, 6), threshold=1, is_ascend=True, **DECIDES),
    Case(MATCHING, "ties", exactly([[1, 2, 2], [2, 2, 1], [2, 1, 1], [1, 1, 1]]), threshold=0, **DECIDES),
    Case(MATCHING, "topk", uniform(2, 6, 5), threshold=-2, topk=2, **DECIDES),
    Case(
        ENCODE,
        "some samples",
        *(constant([[1, 0, 1], [-1, 1, 1]]), constant([[1, 0, 0], [-1, 1, 0]]), boxes(2, 3), boxes(2, 2)),
        *(uniform(4), positive(4)),
        **DECIDES,
    ),
    Case(DECODE, "centres", uniform(2, 3, 4), boxes(1, 3), **DECIDES),
    Case(
        DECODE,
        "clipped",
        uniform(2, 3, 4),
        boxes(1, 3),
        std0=2,
        std1=3,
        std2=0.5,
        std3=4,
        clip=0.5,
        format="corner",
        **DECIDES,
    ),
]

REFUSED = [
    Refusal(NMS, "short rows", uniform(3, 5), says="rows have 5"),
    Refusal(NMS, "shared column", uniform(3, 6), id_index=1, says="separate columns"),
    Refusal(IOU, "five coordinates", uniform(2, 5), uniform(2, 4), says="lhs has shape"),
    Refusal(MATCHING, "a vector", uniform(4), threshold=0, says="at least 2 axes"),
    Refusal(
        ENCODE,
        "no such ref",
        *(constant([[1]]), constant([[2]]), boxes(1, 1), boxes(1, 2), uniform(4), positive(4)),
        says="match 2 is out of bounds",
    ),
    Refusal(DECODE, "other anchors", uniform(2, 3, 4), boxes(1, 2), says="anchors has shape"),
]
