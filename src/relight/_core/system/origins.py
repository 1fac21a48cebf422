"""Where in the user's program something was asked for."""

import linecache
import sys
from types import FrameType

#: A file and a line.
Origin = tuple[str, int]

_OURS = ("mxnet.", "relight.", "singa.")


def caller() -> Origin | None:
    """Return the innermost line that is running and is not Relight's own."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_OURS):
        frame = frame.f_back
    return None if frame is None else (frame.f_code.co_filename, frame.f_lineno)


def quoted(origin: Origin) -> str:
    """Return the file and the line, and the code on it if that can be read."""
    return f"{origin[0]}:{origin[1]}: {linecache.getline(*origin).strip()}".removesuffix(": ")
