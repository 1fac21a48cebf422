"""GluonCV's detectors: detecting, exporting, and training on the targets that their own pipelines make."""

import numpy as np
import pytest
from gluoncv import loss, model_zoo, utils
from gluoncv.data import batchify
from gluoncv.data.transforms.presets import center_net, rcnn, ssd, yolo
from gluoncv.model_zoo.rcnn.faster_rcnn import data_parallel as faster_rcnn
from gluoncv.model_zoo.rcnn.faster_rcnn.faster_rcnn import custom_faster_rcnn_fpn
from gluoncv.model_zoo.rcnn.mask_rcnn import data_parallel as mask_rcnn
from gluoncv.model_zoo.rcnn.mask_rcnn.mask_rcnn import custom_mask_rcnn_fpn
from gluoncv.utils.metrics import rcnn as rcnn_metrics

import mxnet as mx
from mxnet import autograd, gluon, nd
from tests.libraries.scenarios import (
    check_prediction,
    check_training,
    each_mode,
    expect_all,
    expect_gradients,
    leaves,
    normal,
    photo,
    seeded,
)

CLASSES = ["red", "green", "blue"]
#: Left, top, right, bottom and class.
BOXES = [[[12, 20, 70, 90, 0], [60, 8, 120, 52, 2]], [[30, 44, 110, 92, 1]]]
#: OpenCV's versions round pixels differently.
PIXELS = 2e-2


@pytest.fixture(autouse=True)
def sound_pyramids(request, monkeypatch):
    """MXNet's `ROIAlign` returns stale memory for the regions that GluonCV masks. This makes GluonCV mask none."""
    if request.config.getoption("record"):
        for space in mx.nd, mx.sym:
            monkeypatch.delattr(space.contrib, "box_decode")


def detector(name):
    net = model_zoo.get_model(name, pretrained=False, pretrained_base=False)
    net.initialize()
    net.reset_class(CLASSES)
    return seeded(net)


def two_stage(build, **settings):
    """Return a narrow R-CNN with a pyramid of features, and few proposals."""
    sizes = {"min_stage": 2, "max_stage": 6, "strides": (4, 8, 16, 32, 64), "scales": (1, 2, 4, 8, 16)}
    widths = {"num_fpn_filters": 16, "num_box_head_dense_filters": 32, "rpn_channel": 16, "roi_size": (7, 7)}
    # The sampler sorts ties, which MXNet keeps in order only among 16 values or fewer.
    counts = {"rpn_train_post_nms": 14, "rpn_test_post_nms": 12, "num_sample": 8, "max_num_gt": 4, "rpn_min_size": 1}
    net = build(CLASSES, pretrained_base=False, clip=4, **sizes, **widths, **counts, **settings)
    return seeded(net)


def small_faster_rcnn(**settings):
    return two_stage(custom_faster_rcnn_fpn, **settings)


def small_mask_rcnn(**settings):
    return two_stage(custom_mask_rcnn_fpn, mask_channels=8, target_roi_scale=2, num_fcn_convs=1, **settings)


def first_batch(expect, transform, batchify_fn=None, outlines=False):
    """Return the targets of two augmented photos."""
    columns = [[photo(100, 130), photo(96, 120)], [np.float32(boxes) for boxes in BOXES]]
    if outlines:
        triangles = [
            [[np.float32([[x, y], [right, y], [x, bottom]])] for x, y, right, bottom, _ in each] for each in BOXES
        ]
        columns.append(triangles)
    dataset = gluon.data.SimpleDataset(list(zip(*columns, strict=True))).transform(transform)
    images, *targets = next(iter(gluon.data.DataLoader(dataset, 2, batchify_fn=batchify_fn)))
    expect("images", images, PIXELS)
    expect_all(expect, "targets", targets)
    return normal(*images.shape), *(each.as_in_context(mx.cpu()) for each in leaves(targets))


@pytest.mark.parametrize(
    ("name", "side"),
    [
        ("center_net_dla34_voc", 64),
        ("center_net_mobilenetv3_small_duc_voc", 64),
        ("center_net_resnet18_v1b_voc", 64),
        ("ssd_300_vgg16_atrous_voc", 272),
        ("ssd_512_resnet18_v1_voc", 96),
        ("yolo3_darknet53_voc", 64),
        ("yolo3_mobilenet0.25_voc", 96),
    ],
)
def test_detection(name, side, expect):
    net = detector(name)
    net.set_nms(nms_thresh=0.45, nms_topk=30, post_nms=5)
    check_prediction(expect, net, normal(1, 3, side, side))


def test_faster_rcnn_without_a_pyramid_detects(expect):
    base = model_zoo.get_model("resnet18_v1b", pretrained=False, use_global_stats=True)
    features = gluon.nn.HybridSequential()
    features.add(base.conv1, base.bn1, base.relu, base.maxpool, base.layer1, base.layer2, base.layer3)
    for mode in "align", "pool":
        net = model_zoo.FasterRCNN(
            features, base.layer4, CLASSES, roi_mode=mode, roi_size=(4, 4), rpn_channel=16, rpn_test_post_nms=8
        )
        check_prediction(
            lambda name, *args, mode=mode: expect(f"{mode} {name}", *args), seeded(net), normal(1, 3, 96, 128)
        )


@pytest.mark.parametrize("build", [small_faster_rcnn, small_mask_rcnn])
def test_rcnn_detects(build, expect):
    check_prediction(expect, build(), normal(1, 3, 96, 128))


@pytest.mark.parametrize(
    "name", ["center_net_resnet18_v1b_voc", "ssd_300_mobilenet0.25_voc", "yolo3_mobilenet0.25_voc", "rcnn"]
)
def test_export_with_preprocessing(name, expect, tmp_path):
    net, stem = small_mask_rcnn() if name == "rcnn" else detector(name), str(tmp_path / "detector")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mx.sym.contrib, "box_encode", mx.sym.contrib.box_encode)  # It takes this away for good.
        utils.export_block(stem, net, data_shape=(96, 96, 3))
    served = gluon.SymbolBlock.imports(f"{stem}-symbol.json", ["data"], f"{stem}-0000.params")
    expect_all(expect, "best", [each[:, :4] for each in served(120 + 50 * normal(1, 96, 96, 3))])
    expect("parameters", len(nd.load(f"{stem}-0000.params")), 0)


@pytest.mark.parametrize(
    "name", ["center_net_resnet18_v1b_voc", "ssd_300_mobilenet0.25_voc", "yolo3_mobilenet0.25_voc"]
)
def test_reset_class_reuses_weights(name, expect):
    net, images = detector(name), normal(1, 3, 96, 96)
    net.hybridize()
    net(images)
    net.reset_class(["blue", "red"], reuse_weights=["blue", "red"])
    expect_all(expect, "best", [each[:, :4] for each in net(images)])


def test_ssd_trains(expect):
    net = detector("ssd_300_mobilenet0.25_voc")
    with autograd.train_mode():
        anchors = net(nd.zeros((1, 3, 160, 160)))[2]
    images, *targets = first_batch(expect, ssd.SSDDefaultTrainTransform(160, 160, anchors))
    check_training(expect, net, images, loss=lambda outputs: loss.SSDMultiBoxLoss()(*outputs[:2], *targets)[0][0])


def test_yolo_trains(expect):
    net = detector("yolo3_mobilenet0.25_voc")
    net._target_generator._label_smooth = True
    batchify_fn = batchify.Tuple(*[batchify.Stack()] * 6, batchify.Pad(pad_val=-1))
    images, *targets, boxes = first_batch(expect, yolo.YOLO3DefaultTrainTransform(128, 128, net), batchify_fn)
    check_training(expect, net, images, boxes, *targets, loss=sum)


def test_center_net_trains(expect):
    transform = center_net.CenterNetDefaultTrainTransform(96, 96, len(CLASSES))
    images, heatmap, size, size_mask, centre, centre_mask = first_batch(expect, transform)
    focal, l1 = loss.HeatmapFocalLoss(from_logits=True), loss.MaskedL1Loss()

    def total(outputs):
        return focal(outputs[0], heatmap) + 0.1 * l1(outputs[1], size, size_mask) + l1(outputs[2], centre, centre_mask)

    check_training(expect, detector("center_net_resnet18_v1b_voc"), images, loss=total)


@pytest.mark.parametrize("masks", [False, True], ids=["faster", "mask"])
def test_rcnn_trains(masks, expect, monkeypatch):
    for space in mx.nd, mx.sym:  # The proposals are sampled in an order that both streams of random numbers share.
        monkeypatch.setattr(space.random, "uniform", lambda *_, shape, space=space: space.arange(*shape) * 7 % 31)
    losses = [
        gluon.loss.SigmoidBCELoss(),
        gluon.loss.HuberLoss(1 / 9),
        gluon.loss.SoftmaxCELoss(),
        gluon.loss.HuberLoss(),
    ]
    metrics = ["RPNAcc", "RPNL1Loss", "RCNNAcc", "RCNNL1Loss"] + ["MaskAcc", "MaskFGAcc"] * masks
    if masks:
        net = small_mask_rcnn(per_device_batch_size=2)
        transform, batchify_fn = rcnn.MaskRCNNDefaultTrainTransform, batchify.MaskRCNNTrainBatchify
        task = mask_rcnn.ForwardBackwardTask(net, None, *losses, gluon.loss.SigmoidBCELoss(), False)
    else:
        net = small_faster_rcnn(per_device_batch_size=2)
        transform, batchify_fn = rcnn.FasterRCNNDefaultTrainTransform, batchify.FasterRCNNTrainBatchify
        task = faster_rcnn.ForwardBackwardTask(net, None, *losses, 1.0, False)
    batch = first_batch(expect, transform(96, 160, net, multi_stage=True), batchify_fn(net), outlines=masks)
    for _ in each_mode(net):
        results = task.forward_backward(batch)
        expect_all(expect, "losses", results[: -len(metrics)], 1e-3)
        expect_gradients(expect, net)
        for name, (labels, predictions) in zip(metrics, results[-len(metrics) :], strict=True):
            metric = getattr(rcnn_metrics, f"{name}Metric")()
            metric.update(labels, predictions)
            expect(name, metric.get()[1], 1e-3)
