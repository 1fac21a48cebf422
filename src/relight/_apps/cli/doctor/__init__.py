"""Describe this installation: its versions, devices and fast paths. Fail if it is broken, and say how to mend it.

It trains, saves and loads a little, and tries each optional package that it lists. If PyTorch cannot use the GPUs, it
names the build that can.
"""

import argparse
import base64
import csv
import hashlib
import os
import platform
import shutil
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import numpy as np
import torch

import relight
from relight._apps.cli import environment, output
from relight._apps.cli.doctor import gpus, trials
from relight._apps.cli.output import amount, counted, say
from relight._core.state.modes import Mode
from relight._core.system import heap
from relight._core.types import devices, dtypes
from relight._kernels.aten import halves
from relight._kernels.native import abi, winograd

_REINSTALL = "install Relight again as you first did, adding --force-reinstall --no-deps"


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""
    output.add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    """Print the report, and return 1 if there is a fault."""
    faults: list[str] = []
    sections = {"versions": _versions(faults), "devices": _devices(), "fast_paths": _fast_paths(faults)}
    clashes = list(_clashes())
    faults += clashes or trials.faults_of_relight()  # Importing someone else's MXNet could crash this process.
    notes = list(_notes())
    if args.json:
        output.print_json(sections | {"notes": notes, "faults": faults})
    else:
        for title, lines in sections.items():
            say(title.replace("_", " ").capitalize())
            output.table([], [[f"  {name}".ljust(20), text] for name, text in lines.items()])
            say()
        for note in notes:
            say(f"Note: {note}")
        for fault in faults:
            say(f"Fault: {fault}")
        if not faults:
            say("No fault found: mxnet and singa are Relight's, and training, files and a loader's worker were tried.")
    return int(bool(faults))


def _versions(faults: list[str]) -> dict[str, str]:
    versions = {
        "Relight": f"{relight.__version__}, in {Path(relight.__file__).parents[1]}",
        "Python": f"{platform.python_version()}, on {platform.platform()}",
        "PyTorch": torch.__version__,
        "NumPy": np.__version__,
    }
    optional = [
        ("OpenCV", environment.OPENCV, "images need it: pip install opencv-python-headless"),
        ("ONNX", ["onnx"], "converting to ONNX needs it"),
        ("ONNX Runtime", ["onnxruntime", "onnxruntime-gpu"], "checking a conversion to ONNX needs it"),
    ]
    for title, names, without in optional:
        installed = {name: version for name in names if (version := environment.version_of(name))}
        versions[title] = next(iter(installed.values()), f"not installed; {without}")
        if installed and (failure := trials.failure_of_package(title)):
            versions[title] += ", but it does not work"
            mend = f"Run `pip uninstall {' '.join(installed)}`, and then `relight install {next(iter(installed))}`."
            faults.append(f"{title} does not work: {failure.rstrip('.')}. {mend}")
    dot = shutil.which("dot")
    versions["Graphviz"] = dot or "not installed; --plot needs it for images"
    if dot and (failure := trials.failure_of([dot, "-Tsvg"], "digraph { a }")):
        versions["Graphviz"] += ", but it does not work"
        faults.append(f"Graphviz's dot does not work: {failure}")
    return versions


def _devices() -> dict[str, str]:
    found = {"cpu(0)": f"{_processor()}, using {counted(torch.get_num_threads(), 'thread')}"}
    for index in range(devices.listed_gpu_count()):
        if devices.GPU_AS_CPU:
            found[f"gpu({index})"] = f"the CPU, since {devices.GPU_AS_CPU_VARIABLE}=1"
            continue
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
        if not library.relight_has_threads():
            paths["Native kernels"] += ", on one thread: this PyTorch has no OpenMP threads to share"
    return paths


def _notes() -> Iterator[str]:
    """Yield what is worth mending, though Relight works."""
    if not devices.gpu_count() and (cards := gpus.cards()):
        if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
            yield "CUDA_VISIBLE_DEVICES hides the GPUs."
        else:
            yield f"This PyTorch cannot use the GPUs. {gpus.advice(cards)}"
    elif devices.gpu_count() < devices.listed_gpu_count() and (cards := gpus.cards()):
        yield f"This PyTorch cannot use every GPU. {gpus.advice(cards)}"
    for each in metadata.distributions():
        if environment.is_original(each.name or "") and each.read_text("RECORD"):  # Our stand-in has no files.
            yield f"{each.name} {each.version} is installed too. Relight does not need it: `pip uninstall {each.name}`."
    if not environment.version_of("mxnet"):
        yield f"Installers no longer take `mxnet` as met, and would fetch the original. To mend that, {_REINSTALL}."
    if len(rivals := environment.installed_opencv()) > 1:
        yield f"{' and '.join(rivals)} have overwritten each other's files. `relight install {rivals[-1]}` keeps one."


def _clashes() -> Iterator[str]:
    """Yield what has taken the place of Relight's front ends, without importing them."""
    for package in environment.FRONT_ENDS:
        folder = environment.folder_of(package)
        if folder and not environment.is_ours(package):
            yield f"`import {package}` finds {folder} before Relight's. Remove or rename it, or take it off PYTHONPATH."
        elif not folder or (changed := _changed_files(package)):
            damage = f"{counted(len(changed), 'file')} of `{package}`" if folder else f"`{package}`"
            yield f"{damage} went missing or changed. To mend that, {_REINSTALL}."


def _changed_files(package: str) -> list[str]:
    """Return the files that differ from what pip recorded. An editable install records none."""
    changed = []
    for installed in metadata.distributions(name="relight"):
        # Its `files` would leave out those that are missing.
        for name, recorded, _ in filter(None, csv.reader((installed.read_text("RECORD") or "").splitlines())):
            if name.startswith(f"relight/_front_ends/{package}/") and recorded:
                path, algorithm = Path(str(installed.locate_file(name))), recorded.partition("=")[0]
                digest = hashlib.new(algorithm, path.read_bytes()).digest() if path.is_file() else b""
                if recorded != f"{algorithm}={base64.urlsafe_b64encode(digest).decode().rstrip('=')}":
                    changed.append(name)
    return changed
