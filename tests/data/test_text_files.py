"""CSV files, lists and indices as people save them: each gives the clean file's result, or says what is wrong."""

import cv2
import numpy as np
import pytest

import mxnet as mx
from mxnet.contrib.text.embedding import CustomEmbedding
from relight._formats.data.delimited import csv_rows
from relight._formats.data.records import read_index
from relight._formats.data.tables import image_list

TABLE = [[1.5, -2, 3], [4, 0.25, 6]]


def read_csv(path, **settings):
    batches = mx.io.CSVIter(data_csv=path, data_shape=3, batch_size=1, **settings)
    return [batch.data[0].asnumpy()[0].tolist() for batch in batches]


@pytest.mark.parametrize(
    "contents",
    [
        "1.5;-2;3\n4;0.25;6",
        "sep=;\r\nLänge;Breite;Höhe\r\n1,5;-2;3\r\n4;0,25;6\r\n".encode("cp1252"),
        "1,5\t-2\t3\r\n4\t0,25\t6".encode("utf-16"),
        "1.5,-2,3\n4,0.25,6".encode("utf-16-le"),
        "1.5,-2,3\n4,0.25,6".encode("utf-32"),
        "  1.5   -2 3\n 4 2.5e-1\t6 ",
        "1.5|-2|3\n4|.25|6",
        "1.5,\t-2,\t3,\n4,\t0.25,\t6,",
        '"1,5","-2","3"\n"4","0,25","6"',
        '"1.5,-2,3"\n"4,0.25,6"',
        'Sales of 2020,,\n\n"label","1x1","a, b"\n1.5,-2,3\n4,0.25,6',
        "Sales,,\r\n,,\r\na,b,c\r\n1.5,-2,3\r\n4,0.25,6",
        "% From Matlab\nx,y,z\n(m),(s),[kg]\n1.5,-2,3,,\n4,0.25,6,,",
        "特征,标签,重量\n1.5,-2,3\n4,0.25,6".encode("gbk"),
        "#N is 2\n1.5,-2,3#first\n4,0.25,6",
    ],
)
def test_a_csv_file_is_read_in_any_dialect(put, contents):
    assert read_csv(put(contents)) == TABLE


def test_each_file_of_a_folder_has_its_own_dialect_and_header(put, tmp_path):
    put("a,b,c\n1.5,-2,3", "part-0")
    put("a;b;c\n4;0,25;6", "part-1")
    assert read_csv(tmp_path) == TABLE


@pytest.mark.parametrize(
    ("contents", "width", "says"),
    [
        ("1,2\n3,#N/A", 2, "line 2: column 2 is '#N/A'"),
        ("1,2\n#DIV/0!,4\n5,6", 2, "line 2: column 1 is '#DIV/0!'"),
        ("1,-1.#IND", 2, "line 1: column 2"),
        ('"1,5","2,5"', 4, "line 1: there are 2 values"),
        ('"1,234",5', 2, "line 1: .*decimals or thousands"),
        ("1,234\t5", 2, "line 1: .*decimals or thousands"),
        ("1,5;2\n1.234;2", 2, "line 2: the decimal mark was ','"),
        ("1.234;2\n" * 9000 + "1,5;2", 2, "line 9001: the decimal mark was '.'"),
        ("1,5;2\n" * 9000 + "1.234;2", 2, "line 9001: the decimal mark was ','"),
        ("1.234,5;2", 2, "line 1: column 1"),
        ("1,5\n2,5", 1, "line 1: .*decimal comma"),
        ("1;2\n3,4", 2, "line 2: there are 1 values"),
        ("NA\n1", 1, "line 1: column 1 is 'NA'"),
        ("a,b\n,\n1,x\n3,4", 2, "line 1: column 1 is 'a'"),
        ("1,2;\n3,4;", 2, "line 1: column 2 is '2;'"),
        ("1,2,\n3,4,5", 2, "line 2: there are 3 values"),
        ("cat\ndog", 1, "line 1: column 1 is 'cat'"),
        ("a,b,c\n1,2,3", 2, "line 2: there are 3 values"),
        ("1,2\na,b\n3,4", 2, "line 2: column 1 is 'a'"),
        ("<!DOCTYPE html>\n<html>", 2, "line 1: .*web page"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 11", 2, "line 1: .*Git LFS"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_a_doubtful_csv_file_is_refused(put, contents, width, says):
    with pytest.raises(mx.MXNetError, match=f"données.*{says}"):
        list(csv_rows(put(contents), width, np.dtype(np.float32)))


@pytest.mark.parametrize(
    ("contents", "labels", "says"),
    [
        ("0,1,2\n0.5,1.5,2.5", "0\n1", "line 1 is read as data, but may be a header"),
        (",0,1\n0,5,6", "0\n1", "line 1 is read as data, but may be a header"),
        ("1,2,3\n,,", "0\n1", "every field is empty"),
        ("1,2,3\n4,5,6", "0\n1\n0", "more rows than the data"),
    ],
)
def test_what_mxnet_read_but_looks_wrong_gets_a_warning(put, contents, labels, says):
    with pytest.warns(UserWarning, match=says):
        assert len(read_csv(put(contents), label_csv=put(labels, "labels"))) == 2


@pytest.mark.parametrize(
    "line", ["7\t1\t2.5\tmy, cat.jpg", "7 1  2.5 my, cat.jpg", "7,1,2.5,my, cat.jpg", '7;1;2.5;"my, cat.jpg"']
)
def test_a_listed_path_may_hold_the_separator(put, line):
    assert list(image_list(put(line))) == [(7, [1, 2.5], "my, cat.jpg")]


@pytest.mark.parametrize("line", ["index\tlabel\tpath", "cat.jpg 1", "7 cat.jpg", "7;1,5;cat.jpg", "7\t1,5\tcat.jpg"])
def test_a_doubtful_list_is_refused(put, line):
    with pytest.raises(mx.MXNetError, match=r"données.*line 1"):
        list(image_list(put(line)))


def test_a_list_from_windows_finds_its_images(put, tmp_path):
    put(cv2.imencode(".png", np.full((2, 2), 9 << 8, np.uint16))[1].tobytes(), "my cats/A.PNG")
    listing = put("\ufeff0\t3\tmy cats\\A.PNG\r\n")
    (batch,) = mx.image.ImageIter(1, (3, 2, 2), path_imglist=listing, path_root=tmp_path)
    assert (batch.data[0].asnumpy() == 9).all()


def test_an_index_may_have_other_separators_but_is_not_a_list(put):
    assert list(read_index(put("0,0\n1;24\n2\t48\t20 # size"))) == [(0, 0), (1, 24), (2, 48)]
    assert list(read_index(put("# note\ncat 1 24"), str)) == [("cat 1", 24)]
    with pytest.raises(mx.MXNetError, match="line 1: expected a key"):
        list(read_index(put("0\t0\tcat.jpg")))


def test_a_key_that_an_index_repeats_gets_a_warning(put):
    with pytest.warns(UserWarning, match="1 of its keys"):
        reader = mx.recordio.MXIndexedRecordIO(put("0\t0\n1\t8\n0\t16"), put(b"", "a.rec"), "r")
    assert reader.idx == {0: 16, 1: 8}


def test_word_vectors_may_have_a_byte_order_mark_and_blank_lines(put):
    assert CustomEmbedding(put("\ufeffthe 1 2\r\n\r\ncat 3 4\r\n\r\n")).idx_to_token[1:] == ["the", "cat"]
