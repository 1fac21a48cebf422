"""A model of each family in GluonCV, but for the detectors, at a small size.

Record the 3-D models with MXNET_MKLDNN_ENABLED=0, since their backward passes fail in MXNet's oneDNN code.
"""

import pytest
from gluoncv import model_zoo, utils
from gluoncv.model_zoo.action_recognition.actionrec_resnetv1b import ActionRecResNetV1b

from mxnet import autograd
from tests.libraries.scenarios import check_prediction, check_training, expect_gradients, normal, seeded, uneven_sum

NO_BASE = {"pretrained_base": False}


def images(side, count=2):
    return [(count, 3, side, side)]


def clips(frames, side):
    return [(2, 3, frames, side, side)]


def segmenter(side, **settings):
    return images(side), {"crop_size": side, **NO_BASE, **settings}


#: The shapes of each model's inputs, and its settings.
MODELS = {
    "alexnet": (images(96), {}),
    "cifar_residualattentionnet56": (images(32), {}),
    "cifar_resnet20_v2": (images(32), {}),
    "cifar_resnext29_32x4d": (images(32), {}),
    "cifar_wideresnet16_10": (images(32, 1), {}),
    "darknet53": (images(64), {}),
    "densenet121": (images(224, 1), {}),
    "dla34": (images(224, 1), {}),
    "googlenet": (images(224, 1), NO_BASE),
    "hrnet_w18_small_v1_c": (images(64), {}),
    "mobilenet0.25": (images(64), {}),
    "mobilenetv2_0.25": (images(64), {}),
    "mobilenetv3_small": (images(64), {}),
    "nasnet_4_1056": (images(224, 1), {}),
    "resnest14": (images(64, 4), {}),
    "resnet18_v1b_0.89": (images(64), {}),
    "resnet50_v1d": (images(64), {}),
    "se_resnet18_v2": (images(64), {}),
    "se_resnext50_32x4d": (images(64), {}),
    "shufflenet_v1": (images(224, 1), {}),
    "shufflenet_v2": (images(224, 1), {}),
    "squeezenet1.1": (images(224, 1), {}),
    "vgg11_bn": (images(32), {}),
    "xception": (images(64), {}),
    # Segmentation
    "danet_resnet50_citys": segmenter(32),
    "deeplab_resnet50_ade": segmenter(32),
    "deeplab_v3b_plus_wideresnet_citys": segmenter(16),
    "fastscnn_citys": segmenter(96),
    "fcn_resnet50_voc": segmenter(32),
    "hrnet_w18_small_v1_s": (images(64), {}),
    "icnet_resnet50_citys": segmenter(96),
    "psp_resnet50_ade": segmenter(48),
    # Pose
    "alpha_pose_resnet101_v1b_coco": (images(64), NO_BASE),
    "mobile_pose_mobilenetv3_small": (images(64), NO_BASE),
    "simple_pose_resnet18_v1b": (images(64), NO_BASE),
    # Actions
    "i3d_nl5_resnet50_v1_kinetics400": (clips(8, 64), NO_BASE),
    "p3d_resnet50_kinetics400": (clips(16, 32), NO_BASE),
    "r2plus1d_resnet18_kinetics400": (clips(4, 32), NO_BASE),
    "slowfast_4x16_resnet50_kinetics400": (clips(36, 32), NO_BASE),
    # Depth and tracking
    "monodepth2_resnet18_kitti_mono_640x192": (images(64), NO_BASE),
    "monodepth2_resnet18_posenet_kitti_mono_640x192": ([(2, 6, 64, 64)], NO_BASE),
    "siamrpn_alexnet_v2_otb15": (images(127, 1) + images(287, 1), {}),
}
#: With the statistics of so small a batch, rounding alone moves these gradients by 5% or more, in MXNet too.
FROZEN = {"alpha_pose_resnet101_v1b_coco", "icnet_resnet50_citys", "p3d_resnet50_kinetics400"}


@pytest.mark.parametrize("name", MODELS)
def test_model(name, expect):
    shapes, settings = MODELS[name]
    net = seeded(model_zoo.get_model(name, pretrained=False, **settings))
    if name in FROZEN:
        utils.freeze_bn(net)
    inputs = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    check_prediction(expect, net, *inputs)
    check_training(expect, net, *inputs)


def test_a_classifier_of_frames(expect):
    """`get_model` would fetch its backbone's weights, whatever it is told."""
    net = seeded(ActionRecResNetV1b(18, nclass=5, num_segments=2, **NO_BASE))
    check_prediction(expect, net, normal(4, 3, 64, 64))
    check_training(expect, net, normal(4, 3, 64, 64))


def test_inception(expect):
    """At its only size, rounding alone moves its gradients by several percent."""
    check_prediction(expect, seeded(model_zoo.get_model("inceptionv3", pretrained=False)), normal(1, 3, 299, 299))


def test_group_normalization(expect):
    """GluonCV's layer reads its input's shape, so it cannot be hybridized."""
    net = seeded(model_zoo.get_model("resnet50_v1b_gn", pretrained=False))
    with autograd.record():
        total = uneven_sum(scores := net(normal(2, 3, 64, 64)))
    total.backward()
    expect("scores", scores, 1e-3)
    expect_gradients(expect, net)
