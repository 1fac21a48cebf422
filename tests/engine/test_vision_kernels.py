"""Native suppression and row-wise resizing, against their plain twins."""

import numpy as np
import pytest

from mxnet import nd
from tests.helpers import check, plainly, random_array


@pytest.mark.parametrize(("images", "count"), [(1, 1), (3, 65), (2, 700)])
@pytest.mark.parametrize(("threshold", "id_index"), [(0.25, 0), (0.5, -1), (-1, 0), (0.9, -1)])
def test_suppression(library, images, count, threshold, id_index):
    # On a coarse grid, many overlaps equal the threshold, and some boxes are empty or inside out.
    start = np.random.randint(0, 12, (images, count, 2))
    end = start + np.random.randint(-1, 7, start.shape)
    rows = np.concatenate([np.random.randint(0, 4, start.shape), start, end], -1).astype(np.float32)
    rows[:, 7::50, 3] = np.nan

    def run():
        return nd.contrib.box_nms(nd.array(rows), overlap_thresh=threshold, id_index=id_index)

    check(run(), plainly(run), tol=0)


@pytest.mark.parametrize("limit", [1, 64, 70, 2000])
def test_suppression_stops_at_its_limit(library, limit):
    inputs = random_array(2, 24, 8, 8), random_array(2, 48, 8, 8) / 4, nd.array([[128, 128, 1], [100, 90, 1]])

    def run():
        return nd.contrib.MultiProposal(*inputs, rpn_post_nms_top_n=limit, scales=(1, 2, 3, 4))

    check(run(), plainly(run), tol=0)


@pytest.mark.parametrize("align_corners", [True, False])
@pytest.mark.parametrize(("shape", "height"), [((2, 3, 5, 4), 9), ((1, 2, 3, 40), 20), ((2, 1, 1, 1), 1)])
def test_enlarging_by_rows(shape, height, align_corners):
    images = random_array(*shape)

    def run():
        return nd.contrib.BilinearResize2D(images, height=height, width=19, align_corners=align_corners)

    check(run(), plainly(run), tol=1e-4)
