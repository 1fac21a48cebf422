"""`im2rec` and `rec2idx`."""

import contextlib
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import mxnet as mx
from mxnet import recordio
from tests.helpers import needs_symlinks


@pytest.fixture
def photos(tmp_path):
    for number in range(11):
        path = tmp_path / "photos" / ("cats" if number < 6 else "dogs") / f"{number:02}.PNG"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(cv2.imencode(".png", np.random.randint(0, 256, (8, 13, 3), np.uint8))[1])
    (tmp_path / "photos" / "cats" / "notes.txt").touch()
    with contextlib.suppress(OSError):  # On Windows that needs a privilege.
        (tmp_path / "photos" / "cats" / "up").symlink_to("..")


def keys_in(path):
    return [int(line.split()[0]) for line in Path(path).read_text().splitlines()]


def records_of(stem):
    with recordio.MXIndexedRecordIO(f"{stem}.idx", f"{stem}.rec", "r") as reader:
        return {key: reader.read_idx(key) for key in reader.keys}


def test_a_list_labels_each_folder(relight, photos):
    assert relight("im2rec", "--list", "--recursive", "--no-shuffle", "all", "photos").out == "cats 0\ndogs 1\n"
    lines = Path("all.lst").read_text().splitlines()
    assert (len(lines), lines[0], lines[-1]) == (11, "0\t0.000000\tcats/00.PNG", "10\t1.000000\tdogs/10.PNG")


@needs_symlinks
def test_folders_that_link_to_each_other_make_no_circle(relight, photos):
    Path("photos/cats/other").symlink_to("../dogs")
    Path("photos/dogs/other").symlink_to("../cats")
    listed = relight("im2rec", "--list", "--recursive", "all", "photos").out
    assert listed == "cats 0\ncats/other 1\ndogs 2\ndogs/other 3\n"


def test_lists_are_shuffled_and_split_as_by_mxnet(relight, photos):
    relight("im2rec", "--list", "--recursive", "--train-ratio", 0.6, "--test-ratio", 0.2, "a", "photos")
    assert [keys_in(f"a_{part}.lst") for part in ("test", "train", "val")] == [[1, 0], [4, 6, 8, 3, 5, 10], [9, 7, 2]]


def test_rounding_loses_no_image(relight, photos):
    relight(
        "im2rec", "--list", "--recursive", "--train-ratio", 0.75, "--test-ratio", 0.25, "--chunks", 2, "a", "photos"
    )
    lists = sorted(path.name for path in Path().glob("*.lst"))
    assert lists == ["a_0_test.lst", "a_0_train.lst", "a_1_test.lst", "a_1_train.lst"]
    assert sorted(key for path in lists for key in keys_in(path)) == list(range(11))


def test_images_are_cropped_scaled_and_packed_in_order(relight, photos):
    relight("im2rec", "--list", "--recursive", "a", "photos")
    assert not relight(
        "im2rec", "a", "photos", "--center-crop", "--resize=4", "--encoding=.png", "--num-thread=3"
    ).status
    records = records_of("a")
    assert list(records) == keys_in("a.lst")
    header, pixels = recordio.unpack_img(records[7])
    assert header == (0, 1, 7, 0)
    np.testing.assert_array_equal(pixels, cv2.resize(cv2.imread("photos/dogs/07.PNG")[:, 2:10], (4, 4)))
    relight("im2rec", "a", "photos", "--resize=16", "--color=0")
    assert recordio.unpack_img(records_of("a")[7])[1].shape == (16, 26)


def test_labels_and_files_are_kept_whole_and_a_bad_image_is_named(relight, photos):
    Path("a.lst").write_text("5\t1\t2.5\tcats/00.PNG\n6\t0\t0\tgone.png\n")
    result = relight("im2rec", "a", "photos", "--pass-through", "--pack-label")
    assert result.status == 0 and "gone.png is left out" in result.err and "1 of 2 images" in result.out
    header, contents = recordio.unpack(records_of("a")[5])
    assert header.label.tolist() == [1, 2.5] and contents == Path("photos/cats/00.PNG").read_bytes()
    assert "--pack-label" in relight("im2rec", "a", "photos").err


def test_a_wrong_root_leaves_the_old_records(relight, photos):
    relight("im2rec", "--list", "--recursive", "a", "photos")
    relight("im2rec", "a", "photos")
    assert "none of the images" in relight("im2rec", "a", "photos/cats").error
    assert len(records_of("a")) == 11


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("a nowhere", "no folder"),
        ("a photos", "Make one with --list"),
        ("--list a photos", "add --recursive"),
        ("--list --chunks 0 a photos", "1 or more"),
    ],
)
def test_misuse_is_named(relight, photos, words, says):
    assert says in relight("im2rec", *words.split()).error


def test_the_script_is_where_mxnet_had_it(photos, tmp_path):
    script = mx.test_utils.get_im2rec_path()
    assert Path(script).parent == Path(mx.__file__).parent / "tools"
    subprocess.run([sys.executable, script, "--list", "a", "photos/dogs"], cwd=tmp_path, check=True)
    assert len(keys_in(tmp_path / "a.lst")) == 5


def test_an_index_is_made_again(relight):
    with recordio.MXIndexedRecordIO("a.idx", "a.rec", "w") as writer:
        for key, record in enumerate([b"one", b"", b"abcd" + b"\n#\xd7\xce" * 2, bytes(9000)]):
            writer.write_idx(key, record)
    assert relight("rec2idx", "a.rec", "b.idx").out == "b.idx: 4 records\n"
    assert Path("b.idx").read_text() == Path("a.idx").read_text()
    Path("b.rec").write_bytes(Path("a.rec").read_bytes())
    assert all("itself" in relight("rec2idx", "a.rec", name).error for name in ("a.rec", "b.rec"))
    assert Path("b.rec").read_bytes() == Path("a.rec").read_bytes()
    Path("a.rec").write_bytes(Path("a.rec").read_bytes()[:-8])
    assert "cut short" in relight("rec2idx", "a.rec", "b.idx").error
    assert Path("b.idx").read_text() == Path("a.idx").read_text()
