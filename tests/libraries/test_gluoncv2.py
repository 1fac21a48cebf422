"""The models of gluoncv2 that differ most from each other and from GluonCV's.

Record with MXNET_MKLDNN_ENABLED=0, since several backward passes fail in MXNet's oneDNN code.
"""

import pytest
from gluoncv2.model_provider import get_model

from tests.libraries.scenarios import check_prediction, check_training, normal, seeded

#: These end in a pooling of a fixed size, so they get images of the size that they were made for.
CLASSIFIERS = """
    bagnet9 bam_resnet18 cbam_resnet18 channelnet condensenet74_c8_g8 darknet_tiny darts diaresnet20_cifar10 dicenet_wd5
    diracnet18v2 efficientnet_b0b espnetv2_wd2 fishnet99 ghostnet hardnet39ds ibn_resnet50 igcv3_wd4 menet108_8x1_g3
    mixnet_s nin_cifar10 octresnet20_ad2_cifar10 pyramidnet110_a48_cifar10 regnetv002 regnety002
    res2net50_w14_s8 resnestabc14 ror3_56_cifar10 sharesnet18 sknet50 sqnxt23_w1 zfnet
""".split()
#: These take any size, if they are told it.
DENSE = ["fastscnn_cityscapes", "lffd20x5s320v2_widerface", "lwopenpose3d_mobilenet_cmupan_coco", "sinet_cityscapes"]
#: MXNet's gradients are no reference here: rounding moves the first three by a fifth, and the last has many PReLUs.
FORWARDS_ONLY = {"dicenet_wd5", "fishnet99", "sqnxt23_w1", "sinet_cityscapes"}


@pytest.mark.parametrize("name", CLASSIFIERS + DENSE)
def test_model(name, expect):
    net = seeded(get_model(name, pretrained=False, **({"in_size": (128, 128)} if name in DENSE else {})))
    # MXNet's hybridized PReLU takes its gradients from its output, which is far off if a slope is negative.
    net.collect_params(".*alpha").initialize(force_reinit=True)
    images = normal(1, 3, *net.in_size)
    check_prediction(expect, net, images)
    if name not in FORWARDS_ONLY:
        check_training(expect, net, images, gradient_tol=2e-2)
