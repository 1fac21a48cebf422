"""What surrounds GluonCV's models: data sets, transforms, loaders, losses, metrics and utilities."""

import json

import numpy as np
import pytest
from gluoncv import data, loss, model_zoo, nn, utils
from gluoncv.data import batchify
from gluoncv.data.transforms import block, image, pose, presets
from gluoncv.data.transforms.presets import alpha_pose, simple_pose
from gluoncv.model_zoo.monodepthv2 import layers as depth
from gluoncv.model_zoo.segbase import MultiEvalModel
from gluoncv.model_zoo.siamrpn.siamrpn_tracker import SiamRPNTracker
from gluoncv.model_zoo.ssd.target import SSDTargetGenerator
from gluoncv.utils import metrics, parallel
from gluoncv.utils.metrics.accuracy import Accuracy
from gluoncv.utils.metrics.coco_instance import COCOInstanceMetric
from PIL import Image

import mxnet as mx
from mxnet import autograd, gluon, nd
from tests.libraries.scenarios import each_mode, expect_all, normal, photo, seeded, uneven_sum

PIXELS = 2e-2  # OpenCV's versions round differently.
BOXES = np.float32([[4, 6, 30, 28, 0], [20, 10, 44, 36, 1], [8, 20, 24, 38, 1]])


def labels(classes, *shape, low=0):
    return nd.array(np.random.RandomState(1).randint(low, classes, shape))


TRANSFORMS = {
    "resize_long": lambda x: image.resize_long(x, 31),
    "resize_short_within": lambda x: image.resize_short_within(x, 64, 70, mult_base=8, interp=9),
    "random_pca_lighting": lambda x: image.random_pca_lighting(x.astype("float32"), 10),
    "random_expand": lambda x: image.random_expand(x, fill=(10, 20, 30)),
    "random_flip": lambda x: image.random_flip(x, 1, 1),
    "resize_contain": lambda x: image.resize_contain(x, (30, 60), fill=7),
    "ten_crop": lambda x: image.ten_crop(x, (16, 20)),
    "RandomCrop": block.RandomCrop(32, pad=4),
    "RandomErasing": lambda x: block.RandomErasing(1.0)(x.astype("float32")),
    "imagenet": lambda x: presets.imagenet.transform_eval(x, 36, 32),
    "ssd": lambda x: presets.ssd.transform_test(x, 50),
    "yolo": lambda x: presets.yolo.transform_test([x, x], 50, stride=8),
    "rcnn": lambda x: presets.rcnn.FasterRCNNDefaultValTransform(50)(x, BOXES),
    "center_net": lambda x: presets.center_net.CenterNetDefaultValTransform(32, 32)(x, BOXES.copy()),
    "segmentation": lambda x: presets.segmentation.test_transform(x, mx.cpu()),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform(name, expect):
    expect_all(expect, "result", TRANSFORMS[name](photo(40, 48)), PIXELS)


def siam_targets():
    return (
        labels(2, 1, 5, 17, 17),
        nd.array([3, 40]),
        nd.array([7, 8, 90]),
        normal(1, 4, 5, 17, 17),
        labels(2, 1, 5, 17, 17),
    )


#: A block, the shapes of the inputs that get gradients, and its other inputs.
BLOCKS = {
    "focal": lambda: (loss.FocalLoss(num_class=4), [(2, 5, 4)], [labels(4, 2, 5)]),
    "distillation": lambda: (
        loss.DistillationSoftmaxCrossEntropyLoss(2),
        [(3, 4)],
        [labels(4, 3), normal(3, 4).softmax()],
    ),
    "pixels": lambda: (loss.MixSoftmaxCrossEntropyLoss(), [(2, 3, 4, 5)] * 2, [labels(3, 2, 4, 5, low=-1)]),
    "icnet": lambda: (loss.ICNetLoss(crop_size=8), [(2, 3, n, n) for n in (8, 4, 2, 1)], [labels(3, 2, 8, 8, low=-1)]),
    "siamrpn": lambda: (loss.SiamRPNLoss(1), [(1, 10, 17, 17), (1, 20, 17, 17)], siam_targets()),
    "ssim": lambda: (depth.SSIM(), [(2, 3, 6, 7)] * 2, []),
    "dsnt": lambda: (nn.block.DSNT((6, 5), norm="softmax"), [(2, 3, 5, 6)], []),
    "box decoder": lambda: (nn.coder.NormalizedBoxCenterDecoder(clip=0.1), [(1, 5, 4)], [5 + normal(1, 5, 4)]),
}
#: These read their inputs' dtypes or lengths, which symbols do not have.
IMPERATIVE = {"pixels", "icnet", "siamrpn"}


@pytest.mark.parametrize("name", BLOCKS)
def test_loss_or_layer(name, expect):
    function, shapes, others = BLOCKS[name]()
    function.initialize()
    inputs = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes, 3)]
    for each in inputs:
        each.attach_grad()
    for _ in [None] if name in IMPERATIVE else each_mode(function):
        with autograd.record():
            total = uneven_sum(outputs := function(*inputs, *others))
        total.backward()
        expect_all(expect, "outputs", outputs)
        expect_all(expect, "gradients", [each.grad for each in inputs])


def test_a_view_is_synthesized_from_depth_and_motion(expect):
    camera = nd.array([[[8, 0, 4, 0], [0, 8, 3, 0], [0, 0, 1, 0], [0, 0, 0, 1]]])
    lift, project = depth.BackprojectDepth(1, 6, 8), depth.Project3D(1, 6, 8)
    lift.initialize()
    inputs = disparity, angle, shift = [
        normal(1, 1, 6, 8).sigmoid(),
        normal(1, 1, 3) / 30,
        normal(1, 1, 3, seed=1) / 30,
    ]
    for each in inputs:
        each.attach_grad()
    with autograd.record():
        points = lift(depth.disp_to_depth(disparity, 0.1, 100)[1], nd.linalg.inverse(camera))
        grid = project(points, camera, depth.transformation_from_parameters(angle, shift, invert=True))
        view = nd.BilinearSampler(normal(1, 3, 6, 8), grid)
        total = uneven_sum(view) + depth.get_smooth_loss(disparity, view)
    total.backward()
    expect_all(expect, "view and gradients", [view, *(each.grad for each in inputs)], 1e-3)


def test_samplers(expect):
    anchors = nd.concat(25 + 8 * normal(1, 60, 2), 20 + 3 * normal(1, 60, 2, seed=1), dim=2)
    boxes = nd.array(BOXES[None])
    expect_all(expect, "mined", SSDTargetGenerator()(anchors, normal(1, 60, 3), boxes[:, :, :4], boxes[:, :, 4:]))
    overlaps = normal(1, 30, 3).sigmoid()
    matches = nn.matcher.MaximumMatcher(0.7)(overlaps)
    expect("quota", nn.sampler.QuotaSampler(8, 0.7, 0.7)(matches, overlaps), 0)
    settings = {"num_sample": 8, "pos_thresh": 0.7, "neg_thresh_high": 0.7}
    expect("custom", nd.Custom(matches, overlaps, op_type="quota_sampler", **settings).sum(), 0)


@pytest.fixture
def records(tmp_path):
    """A detection data set whose images have different numbers of boxes."""
    writer = mx.recordio.MXIndexedRecordIO(str(tmp_path / "a.idx"), str(tmp_path / "a.rec"), "w")
    for key in range(6):
        label = [2, 5, *np.roll(BOXES[: key % 3 + 1], 1, axis=1).ravel()]
        writer.write_idx(key, mx.recordio.pack_img((0, label, key, 0), photo(40 + key, 48).asnumpy(), 3, ".png"))
    writer.close()
    return data.RecordFileDetection(str(tmp_path / "a.rec"), coord_normalized=False)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", ["padded", "appended", "random sizes"])
def test_loader(kind, workers, records, expect):
    transforms = [presets.ssd.SSDDefaultValTransform(side, side) for side in (16, 24, 32)]
    padded = batchify.Tuple(batchify.Stack(), batchify.Pad(pad_val=-1))
    if kind == "random sizes":
        loader = data.RandomTransformDataLoader(
            transforms, records, batch_size=2, batchify_fn=padded, num_workers=workers
        )
    else:
        batchify_fn = padded if kind == "padded" else batchify.Tuple(batchify.Append(), batchify.Append())
        loader = gluon.data.DataLoader(
            records.transform(transforms[0]), 4, batchify_fn=batchify_fn, num_workers=workers
        )
    for epoch in range(2):
        expect_all(expect, f"epoch {epoch}", list(loader), PIXELS)


def test_metrics(expect):
    truth = nd.array(BOXES[None])
    found = truth[:, :, :4] + 3 * normal(1, 3, 4), truth[:, :, 4:], normal(1, 3, 1).sigmoid()
    updates = {
        metrics.VOC07MApMetric(class_names=["a", "b"]): (*found, truth[:, :, :4], truth[:, :, 4:]),
        metrics.SegmentationMetric(3): ([labels(3, 2, 5, 5, low=-1)] * 2, [normal(2, 3, 5, 5)] * 2),
        metrics.HeatmapAccuracy(): ([normal(2, 3, 9, 9)], [normal(2, 3, 9, 9) + normal(2, 3, 9, 9, seed=1) / 2]),
        Accuracy(ignore_labels=[1]): ([labels(3, 20)], [normal(20, 3)]),
    }
    for metric, arguments in updates.items():
        metric.update(*arguments)
        expect(type(metric).__name__, metric.get()[-1])


def test_coco_data_sets_and_metrics(expect, tmp_path):
    for folder in "annotations", "val2017":
        (tmp_path / folder).mkdir()
    Image.fromarray(photo(40, 48).asnumpy()).save(tmp_path / "val2017" / "1.png")
    annotations = [
        {
            "id": key,
            "image_id": 1,
            "category_id": int(kind),
            "bbox": [x, y, right - x, bottom - y],
            "area": 400,
            "iscrowd": 0,
            "segmentation": [[x, y, right, y, right, bottom, x, bottom]],
        }
        for key, (x, y, right, bottom, kind) in enumerate(BOXES.tolist(), 1)
    ]
    index = {
        "info": {},
        "images": [{"id": 1, "width": 48, "height": 40, "coco_url": "val2017/1.png"}],
        "categories": [{"id": key, "name": name} for key, name in enumerate(data.COCODetection.CLASSES)],
        "annotations": annotations,
    }
    (tmp_path / "annotations" / "instances_val2017.json").write_text(json.dumps(index))
    dataset = data.COCODetection(str(tmp_path))
    pixels, boxes = dataset[0]
    expect("pixels", pixels, 0)
    metric = metrics.COCODetectionMetric(dataset, str(tmp_path / "results"))
    found = nd.array(boxes[:, :4]) + normal(3, 4), nd.array(boxes[:, 4]), normal(3).sigmoid()
    metric.update(*(each.expand_dims(0) for each in found))
    expect("precision of boxes", float(metric.get()[1][-1]))

    metric = COCOInstanceMetric(data.COCOInstance(str(tmp_path)), str(tmp_path / "masks"))
    masks = data.transforms.mask.fill(np.ones((3, 4, 4), "float32"), found[0].asnumpy(), (48, 40))
    metric.update(*found, masks)
    expect("precision of masks", float(metric.get()[1][-1]))


def test_segmenter_trains_on_two_contexts_in_threads_and_predicts_at_several_scales(expect):
    contexts = [mx.cpu(0), mx.cpu(1)]
    net = seeded(model_zoo.get_model("fastscnn_citys", pretrained=False, base_size=80, crop_size=64))
    images, truth = normal(4, 3, 64, 64), labels(19, 4, 64, 64, low=-1)
    net(images)
    expect("scores", MultiEvalModel(net, 19, contexts[:1], scales=[0.75, 1])(normal(3, 50, 70)), 1e-3)

    utils.freeze_bn(net)
    model = parallel.DataParallelModel(net, contexts, sync=True)
    criterion = parallel.DataParallelCriterion(loss.MixSoftmaxCrossEntropyLoss(), contexts, sync=True)
    schedule = utils.LRScheduler("poly", 0.05, niters=4)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"lr_scheduler": schedule, "momentum": 0.9, "wd": 1e-4})
    for step in range(3):
        with autograd.record():
            losses = criterion(model(images), truth)
        parallel.parallel_backward(losses)
        trainer.step(len(images))
        expect_all(expect, f"step {step}", losses, 1e-3)


def test_poses_are_estimated_in_a_detectors_boxes(expect):
    boxes = nd.array(BOXES[None])
    found = boxes[:, :, 4:] * 0, nd.ones((1, 3, 1)), boxes[:, :, :4]
    crops, enlarged = pose.detector_to_simple_pose(photo(40, 48).asnumpy(), *found, output_shape=(32, 24))
    expect("crops", crops, PIXELS)
    heatmaps = normal(3, 17, 8, 6)
    expect_all(expect, "joints", pose.heatmap_to_coord(heatmaps, enlarged))
    expect_all(expect, "refined", pose.get_final_preds(heatmaps, np.full((3, 2), 20.0), np.full((3, 2), 30.0)))
    expect("flipped", pose.flip_heatmap(heatmaps, [[1, 2], [3, 4]], shift=True))

    crops, enlarged = pose.detector_to_alpha_pose(photo(40, 48).asnumpy(), *found, output_shape=(32, 24))
    expect("alpha crops", crops, PIXELS)
    expect_all(expect, "alpha joints", pose.heatmap_to_coord_alpha_pose(heatmaps[:, :4], enlarged))


@pytest.mark.parametrize(
    "transform", [simple_pose.SimplePoseDefaultTrainTransform, alpha_pose.AlphaPoseDefaultTrainTransform]
)
def test_pose_targets(transform, expect):
    joints = np.ones((4, 3, 2), "float32")
    joints[:, :2, 0] = [[10, 12], [30, 14], [20, 30], [25, 22]]
    augment = transform(4, [[0, 1]], image_size=(32, 24), heatmap_size=(16, 12))
    for at, value in enumerate(augment(photo(40, 48), {"bbox": (5, 5, 40, 35), "joints_3d": joints}, "")[:3]):
        expect(f"result {at}", value, 5 * PIXELS)  # Rotating an image's sharp edge magnifies the rounding.


def test_voc_segmentation_data_set(expect, tmp_path):
    root = tmp_path / "VOC2012"
    for folder in "JPEGImages", "SegmentationClass", "ImageSets/Segmentation":
        (root / folder).mkdir(parents=True)
    (root / "ImageSets/Segmentation/trainval.txt").write_text("a\na\n")
    Image.fromarray(photo(40, 48).asnumpy()).save(root / "JPEGImages/a.jpg")
    Image.fromarray(np.uint8([0, 3, 255]).repeat(640).reshape(40, 48)).save(root / "SegmentationClass/a.png")
    to_tensor = gluon.data.vision.transforms.ToTensor()
    dataset = data.VOCSegmentation(str(tmp_path), transform=to_tensor, base_size=40, crop_size=32)
    expect_all(expect, "batch", list(gluon.data.DataLoader(dataset, 2)), PIXELS)


def test_tracker_follows_a_box(expect):
    tracker = SiamRPNTracker(seeded(model_zoo.get_model("siamrpn_alexnet_v2_otb15", pretrained=False)))
    frame = photo(120, 160).asnumpy()
    tracker.init(frame, [50, 40, 30, 30], mx.cpu())
    expect("box", np.float32(tracker.track(np.roll(frame, 3, axis=1), mx.cpu())["bbox"]), 1e-2)


def test_results_are_drawn(expect):
    boxes = nd.array(BOXES)
    axes = utils.viz.plot_bbox(photo(40, 48), boxes[:, :4], nd.ones((3, 1)), boxes[:, 4:], class_names=["a", "b"])
    expect("boxes", [patch.get_bbox().bounds for patch in axes.patches])
    expect(
        "masks",
        utils.viz.expand_mask(normal(3, 4, 4).sigmoid(), boxes[:, :4], (48, 40), nd.ones((3, 1)))[0].sum((1, 2)),
        2e-2,
    )
