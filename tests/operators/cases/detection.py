import numpy as np

from tests.operators.cases.boxes import DECIDES, boxes
from tests.operators.table import Case, Input, Refusal, constant, exactly, uniform

PRIOR, TARGET, DETECTION = "_contrib_MultiBoxPrior", "_contrib_MultiBoxTarget", "_contrib_MultiBoxDetection"
PROPOSAL, MULTI = "_contrib_Proposal", "_contrib_MultiProposal"
IMAGES, ANCHORS = uniform(2, 1, 2, 3), constant(boxes(1, 24))
PREDICTED = uniform(3, 4, 24, low=0, high=1), uniform(3, 96), ANCHORS
RPN = {"scales": (2, 3), "ratios": (0.5, 2), "feature_stride": 4, "rpn_min_size": 4, "rpn_post_nms_top_n": 12}
TWO_ANCHORS = constant([[[0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1]]])


def labels(rng, kind):
    """An image that is full of objects, one with padding, and one with none."""
    rows = boxes(3, 3, before=([0, 1, 2],)).draw(rng, kind)
    rows[1, 1:] = rows[2] = -1
    return rows


def scored(*im_info):
    return (
        uniform(len(im_info), 8, 4, 5, low=0, high=1),
        uniform(len(im_info), 16, 4, 5, low=-1, high=1),
        constant(im_info),
    )


MATCHED = ANCHORS, Input(labels, differentiable=False), uniform(3, 4, 24)

CASES = [
    Case(PRIOR, "defaults", IMAGES, **DECIDES),
    Case(PRIOR, "clipped", IMAGES, sizes=(0.75, 0.25), ratios=(2, 1, 0.3), clip=True, **DECIDES),
    Case(PRIOR, "steps", IMAGES, sizes=0.5, steps=(0.3, 0.2), offsets=(0, 0.75), **DECIDES),
    Case(TARGET, "defaults", *MATCHED, **DECIDES),
    Case(TARGET, "best anchors only", *MATCHED, overlap_threshold=0, variances=(1, 2, 3, 4), **DECIDES),
    Case(TARGET, "mining", *MATCHED, overlap_threshold=0.7, negative_mining_ratio=1.5, ignore_label=-3, **DECIDES),
    Case(
        TARGET,
        "a minimum of negatives",
        *(TWO_ANCHORS, constant([[[2, 0, 0, 0.5, 0.5]]]), uniform(1, 4, 2)),
        negative_mining_ratio=0.5,
        minimum_negative_samples=5,
        reference=lambda *_: [np.zeros((1, 8)), np.repeat([[1, 0]], 4, 1), np.array([[3, 0]])],
        **DECIDES,
    ),
    Case(DETECTION, "defaults", *PREDICTED, **DECIDES),
    Case(DETECTION, "forced", *PREDICTED, threshold=0.6, nms_threshold=0.3, force_suppress=True, clip=False, **DECIDES),
    Case(DETECTION, "topk", *PREDICTED, threshold=0.5, nms_topk=5, variances=(0.2, 0.1, 0.3, 0.4), **DECIDES),
    Case(DETECTION, "no suppression", *PREDICTED, threshold=0.6, nms_threshold=0, **DECIDES),
    Case(DETECTION, "nothing found", *PREDICTED, threshold=2, **DECIDES),
    Case(
        DETECTION,
        "an overlap at the threshold goes",
        *(exactly([[[0, 0], [0.5, 0.75]]]), exactly([[0] * 8]), constant([[[0, 0, 1, 1], [0, 0, 1, 0.5]]])),
        **DECIDES,
    ),
    Case(
        DETECTION,
        "background last",
        *(exactly([[[0.25, 0], [0, 0.5], [0.75, 0.5]]]), exactly([[0] * 8]), TWO_ANCHORS),
        background_id=2,
        reference=lambda *_: np.array([[[1, 0.5, 0.5, 0.5, 1, 1], [0, 0.25, 0, 0, 0.5, 0.5]]]),
        **DECIDES,
    ),
    Case(PROPOSAL, "one image", *scored([16, 20, 1]), **RPN, **DECIDES),
    Case(
        PROPOSAL,
        "repeats",
        *scored([16, 20, 1]),
        rpn_pre_nms_top_n=7,
        threshold=0.3,
        output_score=True,
        **RPN,
        **DECIDES,
    ),
    Case(
        MULTI,
        "padding and small boxes",
        *scored([9, 13, 2], [16, 7, 1]),
        threshold=0.4,
        output_score=True,
        **RPN,
        **DECIDES,
    ),
    Case(
        MULTI,
        "shifted corners",
        *scored([16, 20, 1], [12, 20, 0.5]),
        iou_loss=True,
        rpn_pre_nms_top_n=-1,
        **RPN,
        **DECIDES,
    ),
]

REFUSED = [
    Refusal(PRIOR, "one step", IMAGES, steps=(0.5, -1), says="both steps"),
    Refusal(PRIOR, "negative ratio", IMAGES, ratios=(1, -2), says="positive values"),
    Refusal(TARGET, "no classes", ANCHORS, uniform(3, 2, 4), uniform(3, 4, 24), says="four coordinates"),
    Refusal(TARGET, "classes last", *MATCHED[:2], uniform(3, 24, 4), says="anchor has shape"),
    Refusal(DETECTION, "two variances", *PREDICTED, variances=(1, 1), says="needs 4 values"),
    Refusal(PROPOSAL, "a batch", *scored([16, 20, 1], [16, 20, 1]), says="MultiProposal takes a batch", **RPN),
    Refusal(MULTI, "other anchors", *scored([16, 20, 1]), says="two for each of 12"),
]
