"""Puts Relight's `mxnet` and `singa` on the search path. `relight.pth` calls this when Python starts.

They lie in a folder of their own, so that installing or removing the original packages touches none of their files.
"""

import os
import sys

_SITE = os.path.dirname(os.path.abspath(__file__))
_FRONT_ENDS = os.path.join(_SITE, "relight", "_front_ends")


def put_first() -> None:
    """Put the folder just before the one that it was installed in. PYTHONPATH and a script's folder still win."""
    others = [entry for entry in sys.path if entry != _FRONT_ENDS]
    place = next((index for index, entry in enumerate(others) if os.path.abspath(entry) == _SITE), 0)
    sys.path[:] = [*others[:place], _FRONT_ENDS, *others[place:]]


def forward(name: str) -> None:
    """Replace the module that is being imported by the front end of the same name."""
    if not os.path.isfile(os.path.join(_FRONT_ENDS, name, "__init__.py")):
        raise ImportError(f"Relight's {name} is missing from {_FRONT_ENDS}. Install Relight again.", name=name)
    put_first()
    del sys.modules[name]
    __import__(name)
