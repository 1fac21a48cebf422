"""Convert the rows of the operator table, many to a graph, and print those that do not convert or do not agree.

    python -m tools.sweep_conversions onnx|pt2 [PATTERN] [--varying] [--each N]

PATTERN is searched for in "family/operator: label". `src/relight/_export/support.py` lists what this finds.
With --varying, every axis that a row allows may vary, and those that keep their size in the file are printed too.
"""

import argparse
import re
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

from relight._core.types.errors import MXNetError
from relight._export.conditions import Axis
from relight._export.conversion import convert
from relight._export.examples import Examples
from tests.export.joining import joined
from tests.operators.table import families

AT_ONCE = 12


def free_axes(case: Any, number: int) -> list[Axis]:
    """Return the axes along which a case takes other sizes, under their names in a joined model."""
    model, inputs = joined([case])
    axes = [Axis(name, axis) for name, array in inputs.items() for axis in range(array.ndim)]
    return [Axis(name.replace("in0", f"in{number}"), axis) for name, axis in Examples(model, inputs, axes).varying]


def sweep(cases: list[Any], path: Path, varying: bool) -> int:
    """Return how many of the cases convert."""
    if not cases:
        return 0
    try:
        axes = [free_axes(case, number) if varying else [] for number, case in enumerate(cases)]
        report = convert(*joined(cases), path, path.suffix[1:], may_vary=[axis for each in axes for axis in each])
    except MXNetError as error:
        blamed = re.search(r"'case(\d+)_", str(error))
        if not blamed and len(cases) > 1:
            return sweep(cases[::2], path, varying) + sweep(cases[1::2], path, varying)
        case = cases[int(blamed[1]) if blamed else 0]
        print(f"{case}: {str(error)[:300]}", flush=True)
        return sweep([each for each in cases if each is not case], path, varying)
    for case, own in zip(cases, axes, strict=True):
        if fixed := [axis for axis in own if axis in report.fixed]:
            print(f"{case}: fixes {', '.join(map(str, fixed))}: {report.fixed[fixed[0]][-300:]}", flush=True)
    return len(cases)


def main(format: str, pattern: str, varying: bool, each: int | None) -> None:
    """Sweep the cases that match, but for those on empty arrays."""
    cases, counts = [], Counter[str]()
    for name, family in families().items():
        for case in family.CASES:
            if re.search(pattern, f"{name}/{case}") and all(values.size for values in case.values(case.dtypes[0])):
                counts[case.op] += 1
                cases += [case] if each is None or counts[case.op] <= each else []
    warnings.simplefilter("ignore")
    passed, step = 0, AT_ONCE // 3 if varying else AT_ONCE  # Each axis has its trials, which run the whole graph.
    with tempfile.TemporaryDirectory() as folder:
        for np_shape in False, True:
            alike = [case for case in cases if case.np_shape == np_shape]
            for start in range(0, len(alike), step):
                passed += sweep(alike[start : start + step], Path(folder, f"model.{format}"), varying)
    print(f"{passed} of {len(cases)} cases convert and agree.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("format", choices=["onnx", "pt2"])
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--varying", action="store_true")
    parser.add_argument("--each", type=int, metavar="N", help="take only the first N rows of each operator")
    main(**vars(parser.parse_args()))
