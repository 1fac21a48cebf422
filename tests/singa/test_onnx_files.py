"""Loading and saving ONNX files, sound and otherwise."""

import io

import numpy as np
import onnx
import pytest

from relight._core.types.errors import FormatError, MXNetError, UnsupportedError
from singa import sonnx
from tests.singa.onnx_helpers import assert_same, model_of, node

X = np.arange(4, dtype=np.float32)


@pytest.fixture
def model():
    return model_of([node("Add", ["x", "w"], ["y"])], {"x": X}, stored={"w": X})


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "data").write_bytes(X.tobytes())
    (tmp_path / "model-outside").write_bytes(X.tobytes())
    (tmp_path / "model" / "link").symlink_to(tmp_path / "model-outside")
    return tmp_path / "model"


def move_out(tensor, **entries):
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


def reloaded(model, folder):
    sonnx.save(model, folder / "m.onnx")
    return sonnx.load(folder / "m.onnx")


def test_paths_and_open_files(model, tmp_path):
    assert reloaded(model, tmp_path) == model == onnx.load(tmp_path / "m.onnx")
    sonnx.save(model, file := io.BytesIO())
    assert sonnx.load(io.BytesIO(file.getvalue())) == model


def test_a_failed_save_keeps_the_old_file(model, tmp_path):
    reloaded(model, tmp_path)
    with pytest.raises(TypeError, match="ModelProto is needed"):
        sonnx.save(model.graph, tmp_path / "m.onnx")
    assert sonnx.load(tmp_path / "m.onnx") == model


def test_external_data_as_onnx_writes_it(model, tmp_path):
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    assert_same(sonnx.prepare(sonnx.load(tmp_path / "m.onnx")).run([X]), [2 * X])
    with pytest.raises(FormatError, match="Load the model by its path"):
        sonnx.prepare(onnx.load(tmp_path / "m.onnx", load_external_data=False))


@pytest.mark.parametrize(
    ("entries", "says"),
    [
        ({"location": "../model-outside"}, "not inside the model's folder"),
        ({"location": "{folder}-outside"}, "not inside the model's folder"),
        ({"location": "link"}, "not inside the model's folder"),
        ({"location": "da\0ta"}, "not inside the model's folder"),
        ({}, "not inside the model's folder"),
        ({"location": "absent"}, "is missing"),
        ({"location": "data", "length": 2**60}, "has 16 bytes"),
        ({"location": "data", "offset": -4}, "has 16 bytes"),
        ({"location": "data", "offset": "four"}, "no number"),
    ],
)
@pytest.mark.parametrize("in_attribute", [False, True])
def test_bad_external_data(model, folder, entries, says, in_attribute):
    tensor = model.graph.node[0].attribute.add().t if in_attribute else model.graph.initializer[0]
    move_out(tensor, **{key: str(value).format(folder=folder) for key, value in entries.items()})
    with pytest.raises(FormatError, match=f"m.onnx.*{says}"):
        reloaded(model, folder)


def test_external_bytes_cannot_be_multiplied(model, folder):
    for tensor in model.graph.initializer[0], model.graph.initializer.add(name="again"):
        move_out(tensor, location="data")
    with pytest.raises(FormatError, match="more external data than"):
        reloaded(model, folder)


@pytest.mark.parametrize("dims", [[2**40], [2**40, 2**40], [-1], [3]])
def test_a_shape_that_the_data_does_not_fill(model, dims):
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(FormatError, match=r"\bw\b"):
        sonnx.prepare(model)


def test_initializers_cannot_be_multiplied():
    nodes = [node("Identity", ["w"], [f"copy{at}"]) for at in range(200)] + [node("Add", ["x", "x"], ["y"])]
    with pytest.raises(FormatError, match="far more copies"):
        sonnx.prepare(model_of(nodes, {"x": X}, stored={"w": np.zeros(1 << 17, np.float32)}))


def test_an_unsupported_element_type(model):
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.STRING
    with pytest.raises(UnsupportedError, match="STRING"):
        sonnx.prepare(model)


def test_files_of_other_kinds_and_cut_ones(model, tmp_path):
    (tmp_path / "page").write_text("<html>")
    with pytest.raises(FormatError, match=r"page.*a web page"):
        sonnx.load(tmp_path / "page")
    whole = model.SerializeToString()
    for length in range(len(whole)):
        with pytest.raises(FormatError, match="cut short"):
            sonnx.load(io.BytesIO(whole[:length]))


def test_a_changed_byte_gives_a_result_or_one_of_our_errors(model):
    whole, refused = model.SerializeToString(), 0
    for position in range(len(whole)):
        for flip in 0x01, 0x10, 0x80:
            damaged = bytearray(whole)
            damaged[position] ^= flip
            try:
                sonnx.prepare(sonnx.load(io.BytesIO(damaged))).run([X])
            except MXNetError:
                refused += 1
    assert refused > len(whole)
