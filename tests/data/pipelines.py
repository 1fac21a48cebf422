"""Programs whose results are compared with MXNet's. They know nothing of Relight.

To record `pipelines.npz`, run `python -m tests.data.pipelines` with an interpreter that has MXNet 1.9.1.
"""

import random
import struct
import tempfile
import zlib
from pathlib import Path

import numpy as np

import mxnet as mx
from mxnet.gluon.data.vision import transforms

RECORDED = Path(__file__).with_suffix(".npz")
SIZES = [(20, 27), (31, 18), (9, 40), (16, 16), (24, 7), (18, 22), (25, 25)]


def picture(key, height, width, channels=3):
    """A smooth image whose channels differ."""
    y, x, c = np.ogrid[:height, :width, :channels]
    return np.round(128 + 90 * np.sin(x / 5 + c + key) * np.cos(y / 4 - 2 * c) + x - y).clip(0, 255).astype(np.uint8)


def png(pixels):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    height, width, channels = pixels.shape
    head = struct.pack(">IIBBBBB", width, height, 8, {1: 0, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels), 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", head) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def boxes(key):
    objects = [[key % 3, 0.103, 0.207, 0.611, 0.713], [1, 0.503, 0.457, 0.951, 0.907], [2, 0.053, 0.057, 0.301, 0.257]]
    return [2, 5, *np.ravel(objects[: 1 + key % 3])]


def write_records(stem, label=float, channels=3):
    writer = mx.recordio.MXIndexedRecordIO(f"{stem}.idx", f"{stem}.rec", "w")
    for key, size in enumerate(SIZES):
        writer.write_idx(key, mx.recordio.pack((0, label(key), key, 0), png(picture(key, *size, channels))))
    writer.close()
    return f"{stem}.rec"


def flat(batches, epochs=1, data=True):
    """Return all that an iterator gives, batch by batch."""
    seen = []
    for _ in range(epochs):
        for batch in batches:
            seen += [each.asnumpy() for each in batch.data[:data] + batch.label] + [np.array([batch.pad, -7])]
        batches.reset()
    return seen


def record_iter(make="ImageRecordIter", label=float, channels=3, indexed=False, epochs=1, **settings):
    def run(folder):
        files = {"path_imgrec": write_records(folder / "set", label, channels), "verbose": False}
        files.update({"path_imgidx": str(folder / "set.idx")} if indexed else {})
        files.update({"mean_img": str(folder / "mean.bin")} if "mean_img" in settings else {})
        given = {"data_shape": (3, 8, 10), "batch_size": 7, "preprocess_threads": 1, **settings, **files}
        return flat(getattr(mx.io, make)(**given), epochs, data=epochs == 1)

    return run


def image_iter(make="ImageIter", label=float, epochs=1, batch_size=7, **settings):
    def run(folder):
        files = {"path_imgrec": write_records(folder / "set", label), "path_imgidx": str(folder / "set.idx")}
        return flat(getattr(mx.image, make)(batch_size, (3, 8, 10), **files, **settings), epochs, data=epochs == 1)

    return run


def array_iter(ending):
    values = np.arange(7)
    return lambda _: flat(mx.io.NDArrayIter(values[:, None], -values, 3, shuffle=True, last_batch_handle=ending), 4)


def csv_iter(**settings):
    def run(folder):
        np.savetxt(folder / "x.csv", np.arange(28).reshape(7, 4), "%d", ",")
        np.savetxt(folder / "y.csv", np.arange(7), "%d")
        paths = {"data_csv": str(folder / "x.csv"), "label_csv": str(folder / "y.csv")}
        return flat(mx.io.CSVIter(**paths, data_shape=(2, 2), batch_size=3, **settings), 1 if settings else 4)

    return run


def on_image(function, dtype="uint8"):
    return lambda _: [function(mx.nd.array(picture(1, 13, 17), dtype=dtype)).asnumpy()]


def rotated(**zoom):
    return on_image(lambda image: transforms.Rotate(25, **zoom)(image.transpose((2, 0, 1))), "float32")


def resized(size, method):
    return on_image(lambda image: mx.image.imresize(image, *size, method))


COLOURS = {"brightness": 0.3, "contrast": 0.3, "saturation": 0.3, "hue": 0.2, "pca_noise": 0.1, "rand_gray": 0.3}
BOXES = {"label": boxes, "make": "ImageDetRecordIter"}
#: Each program, and by how much its results may differ. Versions of OpenCV round differently.
PROGRAMS = {
    **{f"arrays {ending}": (array_iter(ending), 0) for ending in ("pad", "discard", "roll_over")},
    "csv": (csv_iter(), 0),
    "csv without rounding": (csv_iter(round_batch=False), 0),
    **{f"resize {size} {i}": (resized(size, i), i > 0) for size in [(7, 5), (22, 9), (20, 19)] for i in range(5)},
    **{f"border {i}": (on_image(lambda x, i=i: mx.image.copyMakeBorder(x, 1, 2, 3, 4, i, 9)), 0) for i in range(5)},
    "hue": (on_image(lambda image: mx.nd.image.random_hue(image, 0.3, 0.3)), 1),
    "contrast": (on_image(lambda image: mx.nd.image.random_contrast(image, 1.7, 1.7)), 1),
    "rotate": (rotated(), 0.01),
    "rotate zoomed in": (rotated(zoom_in=True), 0.01),
    "rotate zoomed out": (rotated(zoom_out=True), 0.01),
    "records": (record_iter(mean_r=100, mean_b=20.5, std_g=2, std_b=4, scale=0.5), 0.51),
    "records over epochs": (record_iter(batch_size=5, epochs=2), 0),
    "records in parts": (record_iter(batch_size=1, epochs=2, num_parts=3, part_index=1), 0),
    "indexed records in parts": (record_iter(batch_size=1, epochs=2, num_parts=3, part_index=2, indexed=True), 0),
    "records resized and mirrored": (record_iter(resize=12, inter_method=9, mirror=True), 1),
    "records padded": (record_iter(pad=2, fill_value=7, resize=6), 1),
    "records cropped by size": (record_iter(min_crop_size=6, max_crop_size=6), 1),
    "records warped": (record_iter(rotate=30, min_random_scale=1.5, max_random_scale=1.5), 5),
    "grey records": (record_iter(data_shape=(1, 7, 7)), 1),
    "grey records as colour": (record_iter(data_shape=(3, 7, 7), channels=1), 0),
    "records with alpha": (record_iter(data_shape=(4, 7, 7), channels=4, mean_a=3), 0),
    "records less their mean": (record_iter(data_shape=(3, 7, 7), mean_img=True, mirror=True), 1e-4),
    "uint8 records": (record_iter("ImageRecordUInt8Iter", data_shape=(3, 7, 7)), 0),
    "int8 records": (record_iter(dtype="int8", data_shape=(3, 7, 7), mean_r=99.5, mean_g=128), 0),
    "boxes": (record_iter(**BOXES, rand_mirror_prob=1, mean_g=9, std_r=2, label_pad_width=20), 1),
    "boxes over epochs": (record_iter(**BOXES, batch_size=3, epochs=3, resize_mode="fit"), 0),
    "images": (image_iter(resize=12, mean=True, std=True), 0.02),
    "images by chance": (image_iter(rand_crop=True, rand_resize=True, rand_mirror=True, **COLOURS), 2),
    **{
        f"images {ending}": (image_iter(batch_size=3, epochs=4, shuffle=True, last_batch_handle=ending), 0)
        for ending in ("pad", "discard", "roll_over")
    },
    "images with boxes": (image_iter("ImageDetIter", boxes, mean=True, **COLOURS), 2),
    "boxes by chance": (
        image_iter("ImageDetIter", boxes, 6, 3, shuffle=True, rand_crop=0.8, rand_pad=0.6, rand_mirror=True),
        1e-5,
    ),
}


def results(name, folder):
    random.seed(3)
    np.random.seed(3)
    arrays = PROGRAMS[name][0](folder)
    return " ".join(f"{each.dtype}{each.shape}" for each in arrays), np.concatenate([each.ravel() for each in arrays])


def record():
    found = {}
    for name in PROGRAMS:
        with tempfile.TemporaryDirectory() as folder:
            kinds, values = results(name, Path(folder))
        found[f"{name}: kinds"], found[name] = kinds, values.astype(np.float32)
    np.savez_compressed(RECORDED, **found)


if __name__ == "__main__":
    record()
