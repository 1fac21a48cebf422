"""A classifier of each architecture in GluonCV, for images and for videos."""

import pytest
from gluoncv.model_zoo import get_model

from tests.libraries.scenarios import check_prediction, check_training, normal, seeded

IMAGES = {
    "cifar_resnet20_v2": 32,
    "mobilenetv3_small": 64,
}


@pytest.mark.parametrize("name", IMAGES)
def test_image_classifier(name, expect):
    net, images = seeded(get_model(name, pretrained=False)), normal(2, 3, IMAGES[name], IMAGES[name])
    check_prediction(expect, net, images)
    check_training(expect, net, images)
