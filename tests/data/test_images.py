"""Decoding, and the iterators and data sets over images. `test_pipelines.py` compares their pixels with MXNet's."""

import os
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest

import mxnet as mx
from mxnet import nd
from mxnet.gluon.data import DataLoader, vision
from mxnet.gluon.data.vision import transforms
from mxnet.io import ImageDetRecordIter, ImageRecordIter
from mxnet.recordio import MXIndexedRecordIO, MXRecordIO, pack
from tests.data.pipelines import SIZES, boxes, picture, png, write_records
from tests.helpers import check

SHAPE = (3, 8, 8)
JPEG = cv2.imencode(".jpg", picture(0, 64, 96))[1].tobytes()
EVERYTHING = {
    **{"rand_crop": True, "rand_mirror": True, "max_rotate_angle": 20, "max_shear_ratio": 0.2, "max_aspect_ratio": 0.2},
    **{"brightness": 0.3, "contrast": 0.3, "saturation": 0.3, "pca_noise": 0.1, "inter_method": 10, "pad": 1},
    **{"random_h": 20, "random_s": 20, "random_l": 20, "max_random_contrast": 0.1, "max_random_illumination": 9},
}


def labels(batches):
    return [int(label) for batch in batches for label in batch.label[0].asnumpy()]


def pixels(batches):
    return np.concatenate([batch.data[0].asnumpy() for batch in batches])


def write(path, payloads, label=float):
    with MXRecordIO(path, "w") as writer:
        for key, payload in enumerate(payloads):
            writer.write(pack((0, label(key), key, 0), payload))
    return path


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_any_image_is_read_as_rgb_or_grey(put, channels):
    stored = picture(0, 5, 7, channels)
    path = put(png(stored), "фото.PNG")
    check(mx.image.imread(path), np.broadcast_to(stored[:, :, :3], (5, 7, 3)), "uint8")
    assert mx.image.imread(Path(path), 0).shape == (5, 7, 1)
    check(nd._internal._cvimdecode(nd.array(list(png(stored)), dtype="uint8"), to_rgb=0)[:, :, 2], stored[:, :, 0])


def test_orientation_counts_only_without_a_jfif_header_as_in_mxnet():
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0x112, 3, 1, 6, 0)
    segment = b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif
    assert mx.image.imdecode(JPEG[:2] + segment + JPEG[20:]).shape == (96, 64, 3)
    assert mx.image.imdecode(JPEG[:20] + segment + JPEG[20:]).shape == (64, 96, 3)


@pytest.mark.parametrize(("contents", "says"), [(b"", "empty"), (b"<html>", "web page"), (JPEG[:200], "damaged")])
def test_a_bad_image_is_named(put, contents, says):
    with pytest.raises(mx.MXNetError, match=f"données.*{says}"):
        mx.image.imread(put(contents))


def test_a_jpeg_that_is_cut_short_is_read_as_far_as_it_goes(put):
    with pytest.warns(UserWarning, match="données.*cut short"):
        image = mx.image.imread(put(JPEG[:-400]))
    check(image[:16], mx.image.imdecode(JPEG)[:16])
    check(image[-1, -1], [128] * 3)


@pytest.mark.parametrize("indexed", [False, True])
def test_shuffling_changes_with_the_epoch_and_the_seed(records, indexed):
    def epochs(seed):
        index = {"path_imgidx": records[:-3] + "idx"} if indexed else {}
        batches = ImageRecordIter(path_imgrec=records, **index, data_shape=SHAPE, batch_size=7, shuffle=1, seed=seed)
        return labels(batches), batches.reset() or labels(batches)

    first, second = epochs(1)
    assert sorted(first) == sorted(second) == list(range(7))
    assert first != second
    assert epochs(1) == (first, second) != epochs(2)


@pytest.mark.parametrize("shuffle", [False, True])
def test_parts_of_several_files_hold_each_record_once(records, shuffle):
    settings = {"path_imgrec": f"{records};{records}", "data_shape": SHAPE, "batch_size": 1, "shuffle": shuffle}
    parts = [labels(ImageRecordIter(**settings, num_parts=3, part_index=index)) for index in range(3)]
    assert sorted(label for part in parts for label in part) == sorted([*range(7)] * 2)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_augmentation_depends_on_its_seed_and_not_on_threads(tmp_path, channels):
    path = write(tmp_path / "a.rec", [png(picture(0, 70, 70, channels))] * 6)
    shapes = {"path_imgrec": path, "data_shape": (channels, 300, 300), "batch_size": 6}

    def run(**settings):
        return pixels(ImageRecordIter(**shapes, **EVERYTHING, **settings))

    first = run(seed_aug=1, preprocess_threads=1)
    np.testing.assert_array_equal(first, run(seed_aug=1, preprocess_threads=4))
    assert len({image.tobytes() for image in [*first, *run(seed_aug=2)]}) == 12


@pytest.mark.parametrize("name", sorted(EVERYTHING.keys() - {"inter_method"} | {"random_resized_crop"}))
def test_each_argument_has_an_effect(records, name):
    settings = {"path_imgrec": records, "data_shape": (3, 16, 16), "batch_size": 21}
    changed = {name: EVERYTHING[name]} if name in EVERYTHING else {name: True, "min_random_area": 0.2}
    assert not np.array_equal(pixels(ImageRecordIter(**settings)), pixels(ImageRecordIter(**settings, **changed)))


def test_batches_that_are_kept_are_never_overwritten(records):
    batches = ImageRecordIter(path_imgrec=records, data_shape=SHAPE, batch_size=1, rand_crop=True, prefetch_buffer=1)
    view = batches.next().data[0][0]
    before = view.asnumpy()
    for _ in range(3):
        assert labels(batches)
        batches.reset()
    check(view, before)


def test_a_list_relabels_records(records, put):
    path = put("\ufeff" + "\r\n".join(f"{key}\t{key * 2}\t9\tmy file.jpg" for key in range(7)))
    settings = {"path_imgrec": records, "path_imglist": path, "data_shape": SHAPE, "batch_size": 2, "label_width": 2}
    for make in ImageRecordIter, mx.image.ImageIter:
        check(make(**settings).next().label[0], [[0, 9], [2, 9]])


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"data_shape": (5, 8, 8)}, "1, 3 or 4 channels"),
        ({"data_shape": (4, 8, 8)}, "byte 0: 4 channels were asked for"),
        ({"label_width": 2}, "it has 1 labels, but label_width is 2"),
        ({"min_crop_size": 9, "max_crop_size": 99}, "less than max_crop_size"),
        ({"random_resized_crop": True, "rand_crop": True}, "takes the place of"),
        ({"num_parts": 2, "part_index": 2}, "no part 2"),
        ({"resize": "large"}, "resize must be an integer"),
    ],
)
def test_bad_arguments_are_named(records, settings, says):
    with pytest.raises(mx.MXNetError, match=says):
        ImageRecordIter(**{"path_imgrec": records, "data_shape": SHAPE, "batch_size": 1, **settings})


@pytest.mark.parametrize(("make", "says"), [(ImageRecordIter, r"record at byte \d+"), (mx.image.ImageIter, "record 1")])
def test_a_bad_image_in_a_record_is_located(tmp_path, make, says):
    batches = make(path_imgrec=write(tmp_path / "a.rec", [JPEG, b"junk", JPEG]), data_shape=SHAPE, batch_size=1)
    assert labels([batches.next()]) == [0]
    with pytest.raises(mx.MXNetError, match=rf"a\.rec.*{says}: the image is damaged"):
        batches.next()
    assert labels(batches) == [2]


def test_a_file_that_is_cut_short_gives_its_whole_records_and_then_an_error(records):
    os.truncate(records, os.path.getsize(records) - 9)
    batches = ImageRecordIter(path_imgrec=records, data_shape=SHAPE, batch_size=3)
    assert labels([batches.next(), batches.next()]) == list(range(6))
    with pytest.raises(mx.MXNetError, match="cut short"):
        batches.next()


@pytest.mark.parametrize("emit", ["center", "overlap"])
def test_boxes_follow_their_objects(tmp_path, emit):
    scene = np.zeros((60, 80, 3), np.uint8)
    scene[15:45, 16:48] = 255
    path = write(tmp_path / "a.rec", [png(scene)] * 20, lambda _: [2, 5, 0, 0.2, 0.25, 0.6, 0.75])
    chances = {
        "rand_mirror_prob": 0.5,
        "rand_pad_prob": 0.5,
        "max_pad_scale": 2,
        "rand_crop_prob": 0.8,
        "fill_value": 0,
    }
    crops = {"num_crop_sampler": 2, "min_crop_scales": 0.5, "min_crop_overlaps": (0.1, 0.3), "crop_emit_mode": emit}
    (batch,) = ImageDetRecordIter(path_imgrec=path, data_shape=(3, 100, 100), batch_size=20, **chances, **crops)
    found = batch.label[0].asnumpy()[:, 7:] * 100
    for image, box in zip(batch.data[0].asnumpy(), found, strict=True):
        rows, columns = np.nonzero(image[0] > 127)
        np.testing.assert_allclose(box, [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], atol=1)
    assert len(np.unique(found, axis=0)) > 12


def test_detection_iterators_agree_on_a_shape_and_draw(tmp_path):
    many, few = (
        mx.image.ImageDetIter(2, (3, 20, 20), write_records(tmp_path / name, label))
        for name, label in [("many", boxes), ("few", lambda _: boxes(0))]
    )
    assert many.sync_label_shape(few).provide_label == [("label", (2, 3, 5))]
    drawn = list(few.draw_next(color=(255, 0, 0), thickness=1))
    assert (len(drawn), drawn[0][4, 2].tolist()) == (7, [0, 0, 255])
    with pytest.raises(mx.MXNetError, match="record 0: a detection label must be"):
        mx.image.ImageDetIter(2, SHAPE, write_records(tmp_path / "plain"))


def test_image_iter_reads_listed_files(put, tmp_path):
    put(png(picture(0, 8, 8, 1)), "an image é.PNG")
    settings = {"batch_size": 3, "data_shape": SHAPE, "path_root": tmp_path}
    assert labels(mx.img.ImageIter(**settings, path_imglist=put("\n7\t4.0\tan image é.PNG\r\n"))) == [4, 4, 4]
    assert labels(mx.img.ImageIter(**settings, imglist=[[1, "an image é.PNG"], [[2], "an image é.PNG"]])) == [1, 2, 1]
    with pytest.raises(mx.MXNetError, match="line 1: the key must be an integer"):
        mx.img.ImageIter(**settings, path_imglist=put("id\tlabel\tpath"))


def test_augmenters_describe_themselves():
    dumped = [each.dumps() for each in mx.image.CreateAugmenter(SHAPE, brightness=0.5, mean=np.ones(1))]
    assert dumped == [
        '["centercropaug", {"size": [8, 8], "interp": 2}]',
        '["castaug", {"type": "float32"}]',
        ["colorjitteraug", ['["brightnessjitteraug", {"brightness": 0.5}]']],
        '["colornormalizeaug", {"mean": [1.0], "std": null}]',
    ]


def test_a_folder_of_folders_is_a_data_set(put, tmp_path):
    for name, channels in ("b/1.JPG", 3), ("ä/2.png", 4), ("ä/1.Jpeg", 1), ("b/._1.JPG", 1), ("read me", 1):
        put(png(picture(0, 4, 5, channels)), name)
    with pytest.warns(UserWarning, match="read me' and 1 more"):
        folder = vision.ImageFolderDataset(tmp_path)
    assert folder.synsets == ["b", "ä"]
    assert [(image.shape, label) for image, label in folder] == [((4, 5, 3), 0), ((4, 5, 3), 1), ((4, 5, 3), 1)]


def test_workers_give_the_same_images_from_records(records):
    prepare = transforms.Compose(
        [transforms.Resize(48, keep_ratio=True), transforms.CenterCrop(48), transforms.ToTensor()]
    )
    dataset = vision.ImageRecordDataset(records).transform_first(prepare)
    for got, want in zip(list(DataLoader(dataset, 1, num_workers=2)), DataLoader(dataset, 1), strict=True):
        check(got[0], want[0], "float32", tol=0)
        check(got[1], want[1])
    assert [vision.ImageRecordDataset(records, flag=0)[key][0].shape for key in (0, -1)] == [
        (*SIZES[0], 1),
        (25, 25, 1),
    ]


def test_a_data_set_names_its_bad_record(tmp_path):
    with MXIndexedRecordIO(tmp_path / "A.IDX", tmp_path / "A.REC", "w") as writer:
        writer.write_idx(12, pack((0, 1, 0, 0), b"junk"))
    with pytest.raises(mx.MXNetError, match=r"A\.REC', key 12"):
        vision.ImageRecordDataset(tmp_path / "A.REC")[0]


@pytest.mark.parametrize(
    "make",
    [
        transforms.RandomFlipLeftRight,
        transforms.RandomFlipTopBottom,
        lambda: transforms.RandomBrightness(0.5),
        lambda: transforms.RandomContrast(0.5),
        lambda: transforms.RandomSaturation(0.5),
        lambda: transforms.RandomHue(0.5),
        lambda: transforms.RandomColorJitter(hue=0.5),
        lambda: transforms.RandomLighting(0.5),
        lambda: transforms.RandomResizedCrop(6),
        lambda: transforms.RandomApply([transforms.RandomBrightness(0.5)]),
        lambda: transforms.Compose([transforms.ToTensor(), transforms.RandomRotation((-30, 30))]),
    ],
)
def test_a_random_transform_draws_anew_for_each_image_even_when_compiled(make):
    transform = transforms.Compose([transforms.CropResize(1, 2, 8, 7, 6), make()])
    image = nd.array(picture(0, 9, 9), dtype="uint8")
    results = [transform(image).asnumpy() for _ in range(24)]
    assert len({each.tobytes() for each in results}) > 1
    assert {each.size for each in results} == {108}
