"""What `inspect` says of files that are not models: arrays, and RecordIO."""

import os
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from relight._apps.cli import output
from relight._apps.cli.output import amount, counted, say, shape_text
from relight._apps.tools.checkpoints import ArrayFile, listed
from relight._core.runtime.array import Array
from relight._core.types.errors import FormatError
from relight._formats.data import images, records
from relight._formats.saving.files import reading

_RECORDS_SHOWN = 5
_IMAGE_KINDS = {images.JPEG_START: "JPEG", b"\x89PNG": "PNG"}


def holds_records(name: str) -> bool:
    """Whether a file is for RecordIO, going by its name or its first bytes."""
    if name.endswith(".rec") or not os.path.isfile(name):
        return name.endswith(".rec")
    with reading(name) as file:
        return file.read(4) == records._MAGIC


def summary(array: Array) -> dict[str, Any]:
    """Return an array's description, and the range of the finite values that it stores."""
    spec = array.spec
    stored = array.tensor if spec.stype == "default" else array.tensor.values
    finite = stored[stored.isfinite()].double()
    statistics = {name: getattr(finite, name)().item() if len(finite) else None for name in ("min", "mean", "max")}
    description = {"shape": list(spec.shape), "dtype": spec.dtype.name, "stype": spec.stype}
    return description | statistics | {"not_finite": stored.numel() - len(finite)}


def print_summaries(title: str, summaries: list[dict[str, Any]]) -> None:
    """Print a row for each named summary."""
    rows = [
        [
            each["name"],
            shape_text(each["shape"]),
            each["dtype"] + ("" if each["stype"] == "default" else f" {each['stype']}"),
            *("" if each[key] is None else f"{each[key]:.4g}" for key in ("min", "mean", "max")),
            f"{each['not_finite']:,} NaN or infinite" if each["not_finite"] else "",
        ]
        for each in summaries
    ]
    output.table([title, "Shape", "Type", "Min", "Mean", "Max", ""], rows, "<<<>>>")


def describe_arrays(file: ArrayFile, as_json: bool) -> None:
    """Print the arrays of a file."""
    found = file.arrays
    named = found if isinstance(found, dict) else {f"[{index}]": array for index, array in enumerate(found)}
    summaries = [{"name": name} | summary(array) for name, array in named.items()]
    elements, size = sum(array.spec.size for array in named.values()), file.size
    if as_json:
        output.print_json({"file": os.fspath(file.name), "bytes": size, "elements": elements, "arrays": summaries})
        return
    if summaries:
        print_summaries("Array", summaries)
        say()
    say(f"{counted(len(summaries), 'array')}, {counted(elements, 'element')}, {amount(size, 'B')}")


def describe_records(path: str, as_json: bool) -> None:
    """Read a RecordIO file through, and print what its records hold."""
    file = records.RecordFile(path)
    kinds, first = Counter[str](), list[dict[str, Any]]()
    widths, classes, offsets = set[int](), set[float](), set[int]()
    with output.progress() as show:
        for number, offset in enumerate(file.offsets(0, file.size)):
            if number % 1000 == 0:
                show(f"reading: {offset / file.size:.0%}")
            label, payload = _unpacked(file.record(offset))
            kind = next((kind for start, kind in _IMAGE_KINDS.items() if payload.startswith(start)), "other")
            offsets.add(offset)
            kinds[kind] += 1
            widths.add(len(label))
            if len(label) == 1:
                classes.add(label[0])
            if number < _RECORDS_SHOWN:
                shape = None if kind == "other" else _image_shape(payload)
                first.append({"label": label, "kind": kind, "bytes": len(payload), "shape": shape})
    index = Path(path).with_suffix(".idx")
    report = {
        "file": path,
        "bytes": file.size,
        "records": kinds.total(),
        "kinds": dict(kinds),
        "label_widths": sorted(widths),
        "labels": {"distinct": len(classes), "min": min(classes), "max": max(classes)} if widths == {1} else None,
        "index": _describe_index(index, offsets) if index.is_file() else None,
        "first": first,
    }
    if as_json:
        output.print_json(report)
    else:
        _print_records(report)


def _unpacked(record: bytes) -> tuple[list[float], bytes]:
    """Return the labels and the payload. A record that was not made by `pack` is all payload."""
    try:
        header, payload = records.unpack(record)
    except FormatError:
        return [], record
    return np.ravel(header.label).tolist(), payload


def _image_shape(payload: bytes) -> list[int] | None:
    try:
        return list(images.decode_with_flags(payload, images.AS_STORED).shape)
    except FormatError as error:
        warnings.warn(f"one of the first records is damaged: {error}", stacklevel=1)
        return None


def _describe_index(path: Path, offsets: set[int]) -> dict[str, Any]:
    entries = [offset for _, offset in records.read_index(path, str)]
    return {"file": os.fspath(path), "keys": len(entries), "stray": sum(each not in offsets for each in entries)}


def _print_records(report: dict[str, Any]) -> None:
    rows = [
        [
            number,
            listed([f"{value:g}" for value in each["label"]]),
            f"{each['kind']} {shape_text(each['shape'])}" if each["shape"] else each["kind"],
            f"{each['bytes']:,}",
        ]
        for number, each in enumerate(report["first"])
    ]
    if rows:
        output.table(["Record", "Label", "Contents", "Bytes"], rows, "><<>")
        say()
    widths, labels, index = report["label_widths"] or [0], report["labels"], report["index"]
    if labels:
        labelled = f"one each, with {counted(labels['distinct'], 'value')} from {labels['min']:g} to {labels['max']:g}"
    else:
        labelled = f"{' to '.join(map(str, dict.fromkeys([widths[0], widths[-1]])))} each" if widths[-1] else "none"
    indexed = f"{index['file']}, with {counted(index['keys'], 'key')}" if index else "none found"
    stray = f"; {index['stray']:,} point at no record, so it is another file's" if index and index["stray"] else ""
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in report["kinds"].items())
    lines = {
        "File": f"{report['file']}, {amount(report['bytes'], 'B')}",
        "Records": f"{report['records']:,}" + (f" ({kinds})" if kinds else ""),
        "Labels": labelled,
        "Index": indexed + stray,
    }
    output.table([], lines.items())
