"""Convert the rows of the operator table, many to a graph, and print those that do not convert or do not agree.

    python -m tools.sweep_conversions onnx|pt2 [PATTERN]

PATTERN is searched for in "family/operator: label". `src/relight/_export/support.py` lists what this finds.
"""

import re
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

from relight._core.errors import MXNetError
from relight._export.conversion import convert
from tests.export.joining import joined
from tests.operators.table import families

AT_ONCE = 12


def sweep(cases: list[Any], path: Path) -> int:
    """Return how many of the cases convert."""
    if not cases:
        return 0
    try:
        convert(*joined(cases), path, path.suffix[1:])
    except MXNetError as error:
        blamed = re.search(r"'case(\d+)_", str(error))
        if not blamed and len(cases) > 1:
            return sweep(cases[::2], path) + sweep(cases[1::2], path)
        case = cases[int(blamed[1]) if blamed else 0]
        print(f"{case}: {str(error)[:300]}", flush=True)
        return sweep([each for each in cases if each is not case], path)
    return len(cases)


def main(format: str, pattern: str = "") -> None:
    """Sweep the cases that match, but for those on empty arrays."""
    cases = [
        case for name, family in families().items() for case in family.CASES if re.search(pattern, f"{name}/{case}")
    ]
    cases = [case for case in cases if all(values.size for values in case.values(case.dtypes[0]))]
    warnings.simplefilter("ignore")
    passed = 0
    with tempfile.TemporaryDirectory() as folder:
        for np_shape in False, True:
            alike = [case for case in cases if case.np_shape == np_shape]
            for start in range(0, len(alike), AT_ONCE):
                passed += sweep(alike[start : start + AT_ONCE], Path(folder, f"model.{format}"))
    print(f"{passed} of {len(cases)} cases convert and agree.")


if __name__ == "__main__":
    main(*sys.argv[1:])
