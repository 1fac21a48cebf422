"""Opening pickles that name a class by a module which it has since left.

`pickle.load` imports the module that a file names. For the modules below, and only when no real one is found, that
import yields a stand-in which holds the pickled names and nothing else.
"""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

#: For each module that a released pickle can name: where its classes and functions are now, and their names.
#: tests/released holds a pickle that needs each of them.
MOVED = {
    # What NumPy 2 pickled, for NumPy before 1.26.1.
    "numpy._core.multiarray": ("numpy.core.multiarray", ["_reconstruct", "scalar"]),
    "numpy._core.numeric": ("numpy.core.numeric", ["_frombuffer"]),
    "relight._core.devices": ("relight._core.types.devices", ["Device"]),
    "relight._core.dtypes": ("relight._core.types.dtypes", ["as_dtype"]),
    "relight._core.errors": (
        "relight._core.types.errors",
        "AnomalyError ArgumentError BoundsError ConstraintError DTypeError DenseFallback FormatError "
        "MXNetError ShapeError UnsupportedError".split(),
    ),
    "relight._core.specs": ("relight._core.types.specs", ["Spec"]),
    "relight._formats.files": ("relight._formats.saving.files", ["FileError"]),
    "relight._formats.records": ("relight._formats.data.records", ["Header"]),
    "relight._ops._recurrence": ("relight._ops.rnn.cells", ["Network"]),
    "relight._tools.anomalies": ("relight._apps.tools.anomalies", ["detect_anomaly"]),
    "relight._tools.gradients": ("relight._apps.tools.gradients", ["check_gradients"]),
    "relight._tools.torch_modules": (
        "relight._apps.tools.torch_modules",
        ["_BlockFunction", "_GraphFunction", "to_torch"],
    ),
}


class _Finder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        is_package = any(module.startswith(f"{name}.") for module in MOVED)
        return ModuleSpec(name, self, is_package=is_package) if name in MOVED or is_package else None

    def exec_module(self, module: ModuleType) -> None:
        home, names = MOVED.get(module.__name__, ("", []))
        vars(module).update({name: getattr(importlib.import_module(home), name) for name in names})


def install() -> None:
    """Let the import system find the stand-ins, after all real modules."""
    sys.meta_path.append(_Finder())
