"""What table rows cannot say about the vision operators: large inputs, empty ones, and symbols."""

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, nd, sym
from relight._ops.vision import bilinear, region_bins, regions, warping
from tests.helpers import check, leaf, random_array


def random_rois(count, images):
    start = np.random.uniform(-2, 8, (count, 2))
    numbers = np.random.randint(-1, images, (count, 1))
    return nd.array(np.hstack([numbers, start, start + np.random.uniform(0, 9, (count, 2))]))


def test_bilinear_upsampling_makes_its_own_weight():
    up = sym.UpSampling(sym.var("x"), scale=2, sample_type="bilinear", num_filter=3, name="up")
    up = sym.load_json(up.tojson())
    assert up.list_arguments() == ["x", "up_weight"]
    assert up.infer_shape(x=(1, 3, 5, 6))[:2] == ([(1, 3, 5, 6), (3, 1, 4, 4)], [(1, 3, 10, 12)])
    assert up.attr_dict()["up_weight"]["__init__"] == '["bilinear", {}]'


x, y = sym.var("x"), sym.var("y")
PARTIAL = {
    "nearest": (sym.UpSampling(x, x, scale=2, sample_type="nearest"), (0, 3, 0, 4), (0, 6, 0, 8)),
    "resize": (sym.contrib.BilinearResize2D(x, scale_height=2, scale_width=2), (0, 3, 0, 4), (0, 3, 0, 8)),
    "adaptive": (sym.contrib.AdaptiveAvgPooling2D(x, output_size=2), (0, 3, 0, 0), (0, 3, 2, 2)),
    "crop": (sym.Crop(x, h_w=(2, 2), center_crop=True), (0, 3, 0, 4), (0, 3, 2, 2)),
    "regions": (sym.contrib.ROIAlign(x, y, (7, 7), 1), (0, 3, 0, 0), (0, 3, 7, 7)),
    "suppression": (sym.contrib.box_nms(x), (2, 0, 6), (2, 0, 6)),
    "anchors": (sym.contrib.MultiBoxPrior(x), (0, 0, 3, 4), (1, 12, 4)),
    "proposals": (sym.contrib.Proposal(x), (0, 24, 0, 0), (300, 5)),
    "deformable": (sym.contrib.DeformableConvolution(x, kernel=(3, 3), num_filter=2), (0, 3, 0, 5), (0, 2, 0, 3)),
}


@pytest.mark.parametrize(("symbol", "given", "expected"), PARTIAL.values(), ids=PARTIAL)
def test_shapes_are_inferred_as_far_as_they_can_be(symbol, given, expected):
    assert symbol.infer_shape_partial(x=given)[1][0] == expected


def deform_regions(data, rois, trans):
    return nd.contrib.DeformablePSROIPooling(data, rois, trans, 1, 2, 2, 2, sample_per_part=2, trans_std=0.1)


def deform_windows(data, rois, trans):
    offset = nd.broadcast_to(trans[:3, :, :1, :1], (3, 2, 9, 8))
    return nd.contrib.DeformableConvolution(
        data, offset, data[:2, :, :1, :1], kernel=(1, 1), num_filter=2, no_bias=True
    )


POOLS = {
    "align": lambda data, rois, trans: nd.contrib.ROIAlign(data, rois, (2, 3), 1),
    "maximum": lambda data, rois, trans: nd.ROIPooling(data, rois, (2, 3), 1),
    "sensitive": lambda data, rois, trans: nd.contrib.PSROIPooling(data, rois, 1, 2, 2),
    "deformable": deform_regions,
}


@pytest.mark.parametrize("function", [*POOLS.values(), deform_windows], ids=[*POOLS, "windows"])
def test_working_in_pieces_changes_nothing(function, monkeypatch):
    values, rois, moves = np.random.randn(3, 8, 9, 8), random_rois(20, 3), np.random.randn(20, 2, 2, 2)

    def run():
        data, trans = leaf(values), leaf(moves)
        with autograd.record():
            out = function(data, rois, trans)
        out.backward(out)
        return out, data.grad, trans.grad

    whole = run()
    for module in region_bins, bilinear, regions, warping:
        monkeypatch.setattr(module, "PIECE", 100)
    for got, want in zip(run(), whole, strict=True):
        check(got, want, tol=1e-3)


@pytest.mark.parametrize("function", POOLS.values(), ids=POOLS)
def test_no_regions_give_no_output_and_no_gradient(function):
    with mx.np_shape(True):
        data = leaf(np.ones((1, 8, 4, 4)))
        with autograd.record():
            out = function(data, nd.zeros((0, 5)), nd.zeros((0, 2, 2, 2)))
        out.backward()
        assert out.shape[0] == 0
        check(data.grad, np.zeros(data.shape))


@pytest.mark.parametrize("function", POOLS.values(), ids=POOLS)
def test_a_region_outside_the_image_reads_none_of_it(function):
    rois = nd.array([[0, 20, 20, 24, 24], [-1, 0, 0, 3, 3]])
    out = function(nd.full((1, 8, 4, 4), np.nan), rois, nd.zeros((2, 2, 2, 2)))
    check(out, np.zeros(out.shape))


@pytest.mark.parametrize("function", POOLS.values(), ids=POOLS)
@pytest.mark.parametrize("bad", [np.nan, -np.inf, -1e30])
def test_a_broken_region_leaves_the_others_alone(function, bad):
    data, trans = random_array(1, 8, 6, 6), random_array(2, 2, 2, 2)
    rois = nd.array([[0, 1, 1, 4, 5], [0, bad, 0, bad, bad]])
    check(function(data, rois, trans)[:1], function(data, rois[:1], trans[:1]))


@pytest.mark.parametrize("shape", [(0, 6), (0, 3, 6), (2, 0, 6)])
def test_no_boxes(shape):
    with mx.np_shape(True):
        rows = nd.zeros(shape)
        assert nd.contrib.box_nms(rows, topk=2).shape == shape
        assert nd.contrib.box_iou(nd.zeros((*shape[:-1], 4)), nd.ones((2, 4))).shape == (*shape[:-1], 2)
        of_rows, of_columns = nd.contrib.bipartite_matching(rows, threshold=0)
        assert of_rows.shape == shape[:-1]
        check(of_columns, np.full((*shape[:-2], 6), -1))


def test_matching_is_greedy():
    scores = np.random.randint(0, 12, (8, 9, 7))
    of_rows, of_columns = np.full((8, 9), -1), np.full((8, 7), -1)
    for image, row, column in sorted(np.ndindex(scores.shape), key=lambda place: -scores[place]):
        if scores[image, row, column] > 2 and of_rows[image, row] < 0 and of_columns[image, column] < 0:
            of_rows[image, row], of_columns[image, column] = column, row
    found = nd.contrib.bipartite_matching(nd.array(scores), threshold=2)
    check(found[0], of_rows)
    check(found[1], of_columns)


def test_half_precision_suppression_remembers_rows_beyond_2048():
    values = np.zeros((3000, 6))
    values[2999] = 0, 1, 0, 0, 1, 1
    rows = leaf(values, "float16")
    with autograd.record():
        kept = nd.contrib.box_nms(rows)
    kept.backward()
    check(rows.grad, np.broadcast_to(values[:, 1:2], values.shape))
