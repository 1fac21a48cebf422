import os
import sys

import pytest

import mxnet as mx
import relight as package
from relight._apps.cli.doctor import gpus, trials


def install(folder, name, files):
    """Write files as pip would, with their record."""
    record = "".join(f"{path},sha256=other,1\n" for path in files)
    details = {"METADATA": f"Name: {name}\nVersion: 1.9.1\n", "RECORD": record}
    for path, text in (files | {f"{name}-1.9.1.dist-info/{key}": text for key, text in details.items()}).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)


@pytest.fixture
def quickly(monkeypatch):
    """Leaves out the trials that take a process each."""
    monkeypatch.setattr(trials, "failure_of", lambda *_: None)


def test_as_a_process(relight_process, tmp_path):
    result = relight_process("doctor", env=os.environ | {"RELIGHT_WINOGRAD": "0"})
    assert result.status == 0
    lines = [" ".join(line.split()) for line in result.out.splitlines()]
    assert "Winograd off: RELIGHT_WINOGRAD=0" in lines
    assert lines[-1].startswith("No fault found")

    install(tmp_path / "site", "mxnet_cu112", {"mxnet/__init__.py": "import os; os.abort()"})
    install(tmp_path / "site", "opencv_python", {"cv2.py": "raise ImportError('libGL.so.1 is missing')"})
    install(tmp_path / "site", "onnx", {"onnx.py": "import os; os._exit(9)"})
    result = relight_process("doctor", "--json", env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})
    assert result.status == 1
    opencv, onnx, *hidden = result.json["faults"]
    assert opencv.startswith("OpenCV does not work: ImportError: libGL.so.1 is missing.")
    assert "status 9" in onnx
    is_editable = any("ScikitBuild" in type(finder).__name__ for finder in sys.meta_path)  # Its hook beats PYTHONPATH.
    assert ["`import mxnet` finds" in each for each in hidden] == [True] * (not is_editable)
    notes = " ".join(result.json["notes"])
    assert "pip uninstall mxnet_cu112" in notes
    assert "opencv-python-headless and opencv-python have overwritten" in notes


def test_the_report(relight, quickly):
    report = relight("doctor", "--json").json
    assert report["versions"]["Relight"].startswith(package.__version__)
    assert "cpu(0)" in report["devices"]
    assert report["faults"] == []


def test_saving_is_tried(relight, quickly, monkeypatch):
    def refuse(*_):
        raise OSError("no locks here")

    monkeypatch.setattr(mx.model, "save_checkpoint", refuse)
    assert relight("doctor", "--json").json["faults"] == [
        "saving a checkpoint and loading it fails: OSError('no locks here')"
    ]


def test_files_that_were_changed_or_taken_away(relight, quickly, tmp_path, monkeypatch):
    folder = "relight/_front_ends/singa"
    install(tmp_path, "relight", {f"{folder}/changed.txt": "", f"{folder}/removed.txt": ""})
    (tmp_path / folder / "removed.txt").unlink()
    monkeypatch.syspath_prepend(tmp_path)
    result = relight("doctor")
    assert result.status == 1
    assert "Fault: 2 files of `singa` went missing or changed" in result.out


def test_a_folder_that_hides_a_front_end(relight, quickly, monkeypatch):
    monkeypatch.setattr("singa.__spec__.origin", "/elsewhere/singa/__init__.py")
    assert "`import singa` finds /elsewhere/singa before Relight's" in relight("doctor").out
    assert "does not find Relight's" in relight("check", __file__).error


@pytest.mark.parametrize(
    ("capabilities", "driver", "says"),
    [
        ([9.0], 580, 'cu130 "torch"'),
        ([7.0], 580, 'cu126 "torch<2.15"'),
        ([8.0], 535, "cu126"),
        ([8.6, 6.1], 580, "cu126"),
        ([12.0], 575, "cu128"),
        ([7.5], 470, "update driver 470 to 525"),
        ([3.7], 470, "No build"),
        ([6.1, 12.0], 580, "No build"),
    ],
)
def test_the_build_for_some_gpus(capabilities, driver, says):
    assert says in gpus.advice([gpus.Card("card", each, driver) for each in capabilities])


@pytest.mark.skipif(os.name == "nt" or mx.context.num_gpus() > 0, reason="needs a shell, and no real GPU")
def test_a_gpu_that_pytorch_cannot_see(relight, quickly, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Tesla V100-SXM2-16GB, 7.0, 550.54.15'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert "V100-SXM2-16GB (compute capability 7.0) and driver 550, install PyTorch's cu126" in relight("doctor").out
