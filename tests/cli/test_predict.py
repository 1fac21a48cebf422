import os
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mxnet as mx
from mxnet import nd, sym
from tests.cli.models import classifier, save


def values(result, run=0):
    return np.array(result.json[run]["outputs"][0]["values"])


def test_as_a_process(relight_process, tmp_path):
    batch = np.random.randn(1, 3, 8, 8)
    (expected,) = classifier(str(tmp_path / "net")).forward(data=batch)
    np.save(tmp_path / "batch.npy", batch)
    (tmp_path / "names.txt").write_text("ant\nbee\ncat\ndog\n")
    result = relight_process("predict", "net", "batch.npy", "--labels", "names.txt", "--top", "1", "-o", "out.npy")
    assert_allclose(np.load(tmp_path / "out.npy"), expected.asnumpy(), atol=1e-6)
    best = expected.asnumpy().argmax()
    assert result.out.splitlines()[-1].split()[:2] == [str(best), ["ant", "bee", "cat", "dog"][best]]
    assert "'names.txt', line" in relight_process("predict", "net", "names.txt").error


def test_batches_and_single_samples_are_joined_in_the_output(relight):
    executor, batch = classifier(), np.random.randn(13, 3, 8, 8)
    np.save("many.npy", batch[:12])
    np.savez("one.npz", batch[12])
    result = relight("predict", "net", "many.npy", "one.npz", "-o", "out.npz")
    assert "and 2 more samples" in result.out
    assert "taken as one sample" in result.err
    expected = [executor.forward(data=each[None])[0].asnumpy()[0] for each in batch]
    with np.load("out.npz") as saved:
        assert_allclose(saved["softmax_output"], expected, atol=1e-6)


@pytest.mark.parametrize(
    "files", [["a.npy", "b.npy"], ["b=b.npy", "a=a.npy"], ["b.npy", "a=a.npy"], ["both.npz"]], ids=" ".join
)
def test_several_inputs(relight, files):
    (sym.var("a") - sym.var("b")).save("net-symbol.json")
    np.save("a.npy", [5, 7]), np.save("b.npy", [1, 2]), np.savez("both.npz", b=[1, 2], a=[5, 7])
    assert values(relight("predict", "net", *files, "--json")).tolist() == [4, 5]
    assert relight("predict", "net", *files).out.endswith("_output: 4 5\n")
    assert "no file is given for b" in relight("predict", "net", "a.npy").error


def test_files_go_to_a_blocks_inputs_in_the_order_of_its_arguments(relight):
    (sym.var("data1") - sym.var("data0")).save("net-symbol.json")
    np.save("a.npy", [1]), np.save("b.npy", [5])
    assert values(relight("predict", "net", "a.npy", "b.npy", "--json")).tolist() == [4]


def test_a_detector_that_takes_channels_last_has_no_top_classes(relight):
    image = sym.broadcast_sub(sym.var("data"), sym.ones((1, 1, 1, 3))).transpose((0, 3, 1, 2))
    save(sym.Convolution(image, kernel=(1, 1), num_filter=2).reshape((0, -1, 1)), "net", data=(1, 2, 2, 3))
    assert relight("inspect", "net", "--json").json["inputs"][0]["shape"] == [1, 224, 224, 3]
    cv2.imwrite("a.png", np.zeros((4, 5, 3), np.uint8))
    (found,) = relight("predict", "net", "a.png", "--json").json[0]["outputs"]
    assert (found["shape"], found["top"]) == ([1, 40, 1], None)


@pytest.mark.parametrize("make_cell", [lambda: mx.rnn.FusedRNNCell(3, 2), lambda: mx.rnn.GRUCell(3)])
def test_a_language_model_with_states_a_reshaped_label_and_unpacked_gates(relight, make_cell):
    cell = make_cell()
    states = cell.begin_state(sym.var)
    steps, _ = cell.unroll(4, sym.Embedding(sym.var("data"), input_dim=9, output_dim=2), states, merge_outputs=True)
    scores = sym.SoftmaxOutput(steps.reshape((-1, 3)), sym.var("softmax_label").reshape(-1))
    shapes = {state.name: (2, 5, 3) if len(states) == 2 else (5, 3) for state in states}
    executor = save(scores, "net", data=(5, 4), softmax_label=(5, 4), **shapes)
    _, weights, _ = mx.model.load_checkpoint("net", 0)
    mx.rnn.save_rnn_checkpoint(cell, "net", 0, scores, weights, {})
    np.save("words.npy", words := np.random.randint(0, 9, (5, 4)))
    found = values(relight("predict", "net", "words.npy", "--json"))
    assert_allclose(found, executor.forward(data=words)[0].asnumpy(), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], lambda rgb: rgb.transpose(2, 0, 1)),
        (["--mean", "1,2,3", "--std", "2", "--bgr"], lambda rgb: ((rgb - [1, 2, 3]) / 2).transpose(2, 0, 1)[::-1]),
        (["--imagenet"], lambda rgb: ((rgb / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)),
        (["--input", "1,3,6,6", "--crop"], lambda rgb: rgb[:, 2:8].transpose(2, 0, 1)),
        (["--input", "1,6,10,3"], lambda rgb: rgb),
        (["--input", "1,3,3,5"], lambda rgb: cv2.resize(rgb, (5, 3), interpolation=cv2.INTER_AREA).transpose(2, 0, 1)),
    ],
)
def test_an_image_becomes_an_array(relight, options, expected):
    sym.identity(sym.var("data")).save("net-symbol.json")
    rgb = np.random.randint(0, 256, (6, 10, 3), np.uint8)
    cv2.imwrite("a.png", rgb[..., ::-1])
    assert_allclose(values(relight("predict", "net", "a.png", "--json", *options))[0], expected(rgb), atol=1e-5)


def test_an_image_is_resized_to_what_the_weights_need(relight):
    cv2.imwrite("a.png", np.full((20, 30), 2, np.uint8))
    (expected,) = classifier().forward(data=nd.full((1, 3, 8, 8), 2))
    result = relight("predict", "net", "a.png", "--json")
    assert_allclose(values(result), expected.asnumpy(), atol=1e-6)
    assert "resized to 8x8" in result.err
    flat = save(sym.FullyConnected(sym.var("data"), num_hidden=2), "flat", data=(1, 16))
    (expected,) = flat.forward(data=nd.full((1, 16), 2))
    assert_allclose(values(relight("predict", "flat", "a.png", "--json")), expected.asnumpy(), atol=1e-5)


def test_repeated_outputs_are_numbered_as_in_a_converted_file(relight):
    first, second = sym.exp(sym.var("data"), name="a"), sym.sin(sym.var("data"), name="b")
    sym.Group([first, second, second, first, second]).save("net-symbol.json")
    np.save("a.npy", [1])
    names = [each["name"] for each in relight("predict", "net", "a.npy", "--json").json[0]["outputs"]]
    assert names == ["a_output", "b_output", "b_output_1", "a_output_1", "b_output_2"]


def test_an_outputs_name_cannot_lead_out_of_the_archive(relight):
    sym.Group([sym.exp(sym.var("data"), name="../up")] * 2).save("net-symbol.json")
    np.save("a.npy", [np.nan])
    assert relight("predict", "net", "a.npy", "--json").json[0]["outputs"][0]["values"] == [None]
    relight("predict", "net", "a.npy", "-o", "out.npz")
    with np.load("out.npz") as saved:
        assert list(saved) == ["..%2Fup_output", "..%2Fup_output_1"]


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["absent.npy"], "No such file"),
        (["small.npy"], "It does take --input data=1,3,8,8."),
        (["small.npy", "--input", "1,3,8,8"], "but --input says"),
        (["objects.npy"], "not a NumPy file of numbers"),
        (["cut.npy"], "damaged"),
        (["words.npy"], "other than real numbers"),
        (["keys.npz"], "it holds x, y, but the inputs are data"),
        (["x=good.npy"], "nor an input 'x'"),
        (["data=good.npy", "good.npy"], "has a file already"),
        (["good.npy", "--labels", "names.txt"], "names 2 classes"),
        (["good.npy", "-o", "out.txt"], "-o writes"),
        (["good.npy", "-o", "absent/out.npy"], "cannot save"),
        (["a.png", "--std", "0"], "cannot be 0"),
    ],
)
def test_bad_input(relight, words, says):
    classifier()
    np.save("good.npy", np.ones((1, 3, 8, 8))), np.save("small.npy", np.ones((1, 3, 4, 4)))
    np.save("objects.npy", np.array([{}])), np.save("words.npy", ["a"]), np.savez("keys.npz", x=[1], y=[1])
    Path("cut.npy").write_bytes(Path("good.npy").read_bytes()[:200])
    Path("names.txt").write_text("a\nb")
    cv2.imwrite("a.png", np.zeros((8, 8, 3), np.uint8))
    assert says in relight("predict", "net", *words).error


def test_values_that_the_dtype_cannot_hold_and_a_graph_without_weights(relight):
    sym.abs(sym.var("data", dtype="uint8")).save("bytes-symbol.json")
    np.save("a.npy", [300])
    assert "must be uint8" in relight("predict", "bytes", "a.npy").error
    classifier()
    os.remove("net-0000.params")
    assert "only a graph" in relight("predict", "net", "a.npy").error


@pytest.mark.parametrize(
    "text", ["1,2,3,4\n0,0,0,1.5\n", "a;b;c;d\r\n1;2;3;4\r\n0;0;0;1,5", "1\t2\t3\t4\n0\t0\t0\t1.5"]
)
@pytest.mark.parametrize("shape", [(1, 4), (1, 1, 2, 2), None])
def test_each_row_of_a_table_is_a_sample(relight, text, shape):
    sym.var("data", shape=shape).flatten().sum(1).save("net-symbol.json")
    Path("rows.csv").write_text(text)
    assert values(relight("predict", "net", "rows.csv", "--json")).tolist() == [10, 1.5]


def test_bad_tables(relight):
    save(sym.FullyConnected(sym.var("data"), num_hidden=1), "net", data=(1, 3))
    for text, says in (
        ("1,2\n", "It does take --input data=1,3."),
        ("1,2,3\n1,x,3", "line 2: column 2"),
        ("", "no rows"),
    ):
        Path("rows.csv").write_text(text)
        assert says in relight("predict", "net", "rows.csv").error


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (lambda x: x * 1, []),
        (lambda x: x / 255, []),
        (lambda x: x / 127.5 - 1, ["--bgr"]),
        (lambda x: x.transpose((0, 2, 3, 1)), ["--imagenet", "--bgr"]),
        (lambda x: x * 255, ["--std", "255"]),
    ],
)
def test_an_image_is_written(relight, change, options):
    change(sym.var("data")).save("net-symbol.json")
    cv2.imwrite("a.png", pixels := np.random.randint(0, 256, (6, 10, 3), np.uint8))
    assert relight("predict", "net", "a.png", "-o", "out.png", *options).status == 0
    assert np.array_equal(cv2.imread("out.png"), pixels)


def test_several_images_get_numbers_and_replace_no_input(relight):
    sym.mean(sym.var("data"), 1, keepdims=True).save("net-symbol.json")
    for number in 1, 2:
        cv2.imwrite(f"in-{number}.png", np.full((4, 5, 3), 50 * number, np.uint8))
    assert "-o out.png writes" in relight("predict", "net", "in-1.png").err
    relight("predict", "net", "in-1.png", "in-2.png", "-o", "out.png")
    assert [cv2.imread(f"out-{number}.png", -1).mean() for number in (1, 2)] == [50, 100]
    assert "which this command reads" in relight("predict", "net", "in-1.png", "in-2.png", "-o", "in.png").error
    classifier()
    assert "no output is an image" in relight("predict", "net", "in-1.png", "-o", "out.png").error


@pytest.mark.parametrize(
    ("end", "width", "are_scores"),
    [
        (lambda x: x, 10, True),
        (lambda x: x, 128, False),
        (lambda x: sym.BlockGrad(x.softmax()), 128, True),
        (lambda x: sym.Activation(x, act_type="sigmoid"), 10, True),
        (sym.L2Normalization, 10, False),
        (sym.BatchNorm, 10, False),
        (sym.LinearRegressionOutput, 10, False),
    ],
)
def test_only_scores_have_top_classes(relight, end, width, are_scores):
    save(end(sym.FullyConnected(sym.var("data"), num_hidden=width)), "net", data=(1, 3))
    np.save("x.npy", np.ones((1, 3)))
    assert ("Top classes" in relight("predict", "net", "x.npy").out) == are_scores
    assert "Top classes" in relight("predict", "net", "x.npy", "--top", "2").out


def test_the_names_of_classes_come_from_beside_the_model(relight):
    classifier()
    np.save("x.npy", np.ones((1, 3, 8, 8)))
    for names, are_used in ("ant\nbee\ncat\ndog\n", True), ("ant\nbee\n", False):
        Path("synset.txt").write_text(names)
        assert ("bee" in relight("predict", "net", "x.npy").out) == are_used


@pytest.mark.parametrize(
    ("end", "options"),
    [(sym.tanh, []), (sym.tanh, ["--std", "255"]), (sym.sigmoid, ["--imagenet"])],
)
def test_a_last_activation_settles_the_range_of_an_image(relight, end, options):
    end(sym.var("data") * 0).save("net-symbol.json")
    cv2.imwrite("a.png", np.zeros((6, 10, 3), np.uint8))
    relight("predict", "net", "a.png", "-o", "out.png", *options)
    assert (cv2.imread("out.png") == 128).all()


@pytest.mark.parametrize(("text", "width"), [("1,2,3,\n4,5,6,\n", 3), ("a;b\n1;2;\n", 2), ("1,2,3\n4,5,\n", 3)])
def test_a_separator_after_each_row_adds_no_column(relight, text, width):
    sym.identity(sym.var("data")).save("net-symbol.json")
    Path("rows.csv").write_text(text)
    assert values(relight("predict", "net", "rows.csv", "--json")).shape[1] == width


def test_files_beside_a_model(relight):
    classifier()
    assert "using the last epoch" not in relight("inspect", "net").err
    Path("net-best.params").write_bytes(Path("net-0000.params").read_bytes())
    assert "using the last epoch, net-0000.params" in relight("inspect", "net").err
    Path("net-best.json").write_text('{"learning_rate": 0.1}')
    assert "dense_weight" in relight("inspect", "net-best.params").out
