"""What the subcommands share: finding a model, naming its inputs, and failing on one line."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from mxnet import nd, sym
from relight._apps.cli import output
from relight._cli import _COMMANDS
from tests.cli.models import classifier, save
from tests.helpers import needs_symlinks


@pytest.mark.parametrize(
    ("words", "epoch"),
    [
        (["m/net"], 12),
        (["m"], 12),
        (["m/net-"], 12),
        (["m/net-symbol"], 12),
        (["m/net-symbol.json"], 12),
        (["m/net-0003.params"], 3),
        (["m/net", "--epoch", "3"], 3),
        (["m/net-symbol.json", "--params", "m/net-0003.params"], 3),
    ],
)
def test_a_model_is_named_in_any_way(relight, words, epoch):
    os.mkdir("m")
    classifier("m/net", 3), classifier("m/net", 12)
    shutil.copy("m/net-0003.params", "m/net-2-0099.params")
    result = relight("inspect", *words, "--json")
    assert Path(result.json["graph"]) == Path("m/net-symbol.json")
    assert Path(result.json["weights"]) == Path(f"m/net-{epoch:04}.params")
    assert ("using the last epoch" in result.err) == (epoch == 12)


@pytest.mark.parametrize(
    "option", ["data=2,3,8,8", "2,3,8,8", "data=2x3x8x8", "data=(2, 3, 8, 8)", "data=2,3,8,8:float32"]
)
def test_an_input_is_spelled_in_any_way(relight, option):
    classifier()
    assert relight("inspect", "net", "--input", option, "--json").json["outputs"][0]["shape"] == [2, 4]


@pytest.mark.parametrize(
    ("words", "status", "says"),
    [
        (["other"], 1, "no file 'other-symbol.json'"),
        (["net-0001.params"], 1, "no file 'net-0001.params'"),
        (["net", "--epoch", "1"], 1, "the epochs that it has are: 0"),
        (["net-0000.params", "--epoch", "1"], 1, "not the file of epoch 1"),
        (["notes.txt"], 1, "neither a model's graph"),
        (["page.json"], 1, "a web page"),
        (["net", "--params", "cut.params"], 1, "cut short"),
        (["net", "--params", "list.params"], 1, "no named arrays"),
        (["net", "--params", "gluon.params"], 1, "save_parameters"),
        (["net", "--input", "image=1,3,8,8"], 1, "its inputs are data, softmax_label"),
        (["net", "--input", "conv_bias=2"], 1, "no input 'conv_bias'"),
        (["net", "--input", "1,3,9,9"], 1, "It does take --input data=1,3,8,8."),
        (["net", "--input", "1,3,8,8", "--input", "1,3,8,8"], 1, "twice"),
        (["net", "--input", "1,3,8,8:int8"], 1, "cannot take"),
        (["net", "--input", "data=0,3"], 2, "is not like data=1,3,224,224"),
        (["net", "--input", "data=1:complex"], 2, "not a supported dtype"),
        (["net", "--device", "tpu"], 2, "not cpu, gpu"),
        (["net", "--device", "gpu:99"], 1, "gpu(99) does not exist"),
        (["net", "--runs", "0"], 2, "positive"),
        ([], 2, "required: MODEL"),
    ],
)
def test_a_fault_takes_one_line(relight, words, status, says):
    classifier()
    Path("notes.txt").write_text("notes")
    Path("page.json").write_text("<html>")
    Path("cut.params").write_bytes(Path("net-0000.params").read_bytes()[:200])
    nd.save("list.params", [nd.ones(1)])
    nd.save("gluon.params", {"0.weight": nd.ones(1)})
    result = relight("bench", *words)
    assert (result.status, result.out) == (status, "")
    assert says in result.error


@pytest.mark.parametrize(
    "words", ["predict net x.npy -o ./x.npy", "convert net -o link.safetensors", "inspect net --plot link.dot"]
)
@needs_symlinks
def test_no_file_that_is_read_is_replaced(relight, words):
    classifier()
    np.save("x.npy", np.ones((1, 3, 8, 8)))
    os.symlink("net-0000.params", "link.safetensors")
    os.symlink("net-symbol.json", "link.dot")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "which this command reads" in relight(*words.split()).error
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_advice_can_be_pasted_into_a_shell(relight):
    save(sym.FullyConnected(sym.var("a b"), num_hidden=1), "net", **{"a b": (1, 4)})
    assert "--input 'a b=1,4'" in relight("inspect", "net").err


def test_an_input_whose_shape_cannot_be_guessed_is_asked_for(relight):
    save(sym.FullyConnected(sym.var("x").reshape((0, 0, 0, 0, 0)), num_hidden=1), "net", x=(1, 1, 1, 1, 7))
    assert "Give it as --input x=" in relight("bench", "net").error
    assert "give that of each input" in relight("inspect", "net").err


@pytest.mark.parametrize("command", _COMMANDS)
def test_help(relight, command):
    assert command in relight().out
    result = relight(command, "--help")
    assert result.status == 0
    assert result.out.startswith(f"usage: relight {command}")


def test_an_unexpected_error_can_be_traced(relight, monkeypatch):
    monkeypatch.setattr("relight._apps.cli.doctor._versions", lambda *_: {}["version"])
    assert relight("doctor").err == "relight: error: KeyError('version') (`relight --traceback ...` shows where)\n"
    with pytest.raises(KeyError):
        relight("--traceback", "doctor")


def test_progress_shows_only_on_a_terminal(capsys, monkeypatch):
    for is_terminal, shown in (False, ""), (True, "\r\x1b[Ka\\x07\r\x1b[K"):
        monkeypatch.setattr("sys.stderr.isatty", lambda answer=is_terminal: answer)
        with output.progress() as show:
            show("a\a")
        assert capsys.readouterr().err == shown


def test_amounts():
    assert [output.amount(each, "B") for each in (0, 999, 999_999, 25_557_032)] == ["0 B", "999 B", "1 MB", "25.6 MB"]
