"""Describe this installation: its versions, devices and fast paths. Fail if it is broken, and say how to mend it.

The usual fault is an MXNet or a SINGA that pip installed over Relight's packages of the same names.
"""

import argparse
import base64
import csv
import hashlib
import importlib
import importlib.util
import os
import platform
import shutil
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch

import relight
from relight._apps.cli import output
from relight._apps.cli.output import amount, counted, say
from relight._core.state.modes import Mode
from relight._core.system import heap
from relight._core.types import devices, dtypes
from relight._kernels.aten import halves
from relight._kernels.native import abi, winograd

_FRONT_ENDS = "mxnet", "singa"
_REINSTALL = "install Relight again as you first did, adding --force-reinstall --no-deps"


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""
    output.add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    """Print the report, and return 1 if there is a fault."""
    faults: list[str] = []
    sections = {"versions": _versions(), "devices": _devices(), "fast_paths": _fast_paths(faults)}
    faults += _clashes()
    faults += [] if faults else _trial()  # Importing someone else's MXNet could crash this process.
    if args.json:
        output.print_json(sections | {"faults": faults})
    else:
        for title, lines in sections.items():
            say(title.replace("_", " ").capitalize())
            output.table([], [[f"  {name}".ljust(20), text] for name, text in lines.items()])
            say()
        for fault in faults:
            say(f"Fault: {fault}")
        if not faults:
            say("No fault found: mxnet and singa are Relight's, and a small network gave the right gradient.")
    return int(bool(faults))


def _versions() -> dict[str, str]:
    def installed(*names: str, without: str) -> str:
        versions = (each.version for name in names for each in metadata.distributions(name=name))
        return next(versions, f"not installed; {without}")

    opencv = [f"opencv{contrib}-python{headless}" for contrib in ("", "-contrib") for headless in ("-headless", "")]
    return {
        "Relight": f"{relight.__version__}, in {Path(relight.__file__).parents[1]}",
        "Python": f"{platform.python_version()}, on {platform.platform()}",
        "PyTorch": torch.__version__,
        "NumPy": np.__version__,
        "OpenCV": installed(*opencv, without="images need it"),
        "ONNX": installed("onnx", without="converting to ONNX needs it"),
        "ONNX Runtime": installed("onnxruntime", "onnxruntime-gpu", without="checking a conversion to ONNX needs it"),
        "Graphviz": shutil.which("dot") or "not installed; --plot needs it for images",
    }


def _devices() -> dict[str, str]:
    found = {"cpu(0)": f"{_processor()}, using {counted(torch.get_num_threads(), 'thread')}"}
    for index in range(devices.listed_gpu_count()):
        if fault := devices.why_unusable(index):
            found[f"gpu({index})"] = f"cannot be used: {fault}"
            continue
        gpu = torch.cuda.get_device_properties(index)
        found[f"gpu({index})"] = f"{gpu.name}, {amount(gpu.total_memory, 'B')}, CUDA {torch.version.cuda}"
    if len(found) == 1:
        found["gpu"] = "none found" if torch.version.cuda else "none: this PyTorch was built without CUDA"
    return found


def _processor() -> str:
    details = Path("/proc/cpuinfo")
    lines = details.read_text(errors="replace").splitlines() if details.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())


def _fast_paths(faults: list[str]) -> dict[str, str]:
    def switch(is_on: bool, variable: str, otherwise: str = "") -> str:
        setting = os.environ.get(variable)
        return "on" if is_on else f"off: {variable}={setting}" if setting in ("0", "off") else f"off: {otherwise}"

    try:
        library = abi.library()
    except ValueError as error:
        faults.append(str(error))
        library = None
    is_tuned = Mode().tuned
    is_native = is_tuned and library is not None
    no_library = "none was built or could be loaded; reinstall with GCC or Clang" if is_tuned else "RELIGHT_TUNED=0"
    paths = {
        "Instruction set": torch.backends.cpu.get_cpu_capability() + " in PyTorch",
        "Fusion and tuning": switch(is_tuned, "RELIGHT_TUNED"),
        "Native kernels": switch(is_native, "RELIGHT_NATIVE", no_library),
        "Winograd": switch(is_native and winograd._ENABLED, "RELIGHT_WINOGRAD", "it needs the native kernels"),
        "Reuse of memory": switch(
            heap._libc is not None and os.environ.get("RELIGHT_KEEP_MEMORY") != "0",
            "RELIGHT_KEEP_MEMORY",
            "it needs glibc",
        ),
    }
    for dtype in dtypes.bfloat16, dtypes.float16:
        paths[f"{dtype} products"] = "in hardware" if is_tuned and halves.multiplies(dtype) else "through float32"
    if library is not None and is_tuned:
        paths["Instruction set"] += f", {library.path.stem.removeprefix('libkernels_').upper()} in Relight"
        if not abi._from_openmp("GOMP_parallel"):
            paths["Native kernels"] += ", on one thread: this PyTorch has no OpenMP threads to share"
    return paths


def _clashes() -> Iterator[str]:
    """Yield what has taken the place of Relight's front ends, without importing them."""
    home = Path(relight.__file__).resolve().parents[1]
    for package in _FRONT_ENDS:
        rivals = [
            f"{each.name} {each.version}"
            for each in metadata.distributions()
            if package in (each.name or "").lower() and f"{package}/__init__.py" in map(str, each.files or ())
        ]
        spec = importlib.util.find_spec(package)
        origin = spec and spec.origin and Path(spec.origin).resolve().parent
        if rivals:
            names = " ".join(dict.fromkeys(rival.split()[0] for rival in rivals))
            yield (
                f"{rivals[0]} is installed too, and both provide `{package}`. "
                f"Run `pip uninstall {names}`, and then {_REINSTALL}."
            )
        elif origin and origin != home / package:
            yield f"`import {package}` finds {origin} before Relight's. Rename it, or take it off PYTHONPATH."
        elif not origin or (changed := _changed_files(package)):
            damage = f"{counted(len(changed), 'file')} of `{package}`" if origin else f"`{package}`"
            yield f"{damage} went missing or changed, as when pip removes the original. To mend that, {_REINSTALL}."


def _changed_files(package: str) -> list[str]:
    """Return the files that differ from what pip recorded. An editable install records none."""
    changed = []
    for installed in metadata.distributions(name="relight"):
        # Its `files` would leave out those that are missing.
        for name, recorded, _ in filter(None, csv.reader((installed.read_text("RECORD") or "").splitlines())):
            if name.startswith(f"{package}/") and recorded:
                path, algorithm = Path(str(installed.locate_file(name))), recorded.partition("=")[0]
                digest = hashlib.new(algorithm, path.read_bytes()).digest() if path.is_file() else b""
                if recorded != f"{algorithm}={base64.urlsafe_b64encode(digest).decode().rstrip('=')}":
                    changed.append(name)
    return changed


def _trial() -> Iterator[str]:
    """Train a compiled layer for a step on each device, and yield what goes wrong."""
    try:
        importlib.import_module("singa.tensor")
        mx: Any = importlib.import_module("mxnet")
        for context in [mx.cpu(), *map(mx.gpu, range(devices.gpu_count()))]:
            layer = mx.gluon.nn.Conv2D(1, 2, use_bias=False)
            layer.initialize(ctx=context)
            layer.hybridize()
            with mx.autograd.record():
                result = layer(mx.nd.arange(9, ctx=context).reshape(1, 1, 3, 3))
            result.backward()
            if not np.allclose(layer.weight.grad().asnumpy().ravel(), [8, 12, 20, 24]):
                yield f"a convolution on {context} gave a wrong gradient. RELIGHT_TUNED=0 may avoid that."
    except Exception as error:
        yield f"a small network fails to run: {error!r}"
