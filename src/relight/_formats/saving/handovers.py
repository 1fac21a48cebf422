"""Notes that let a reader finish a save of several files, which no system call can rename together.

Before the first draft is renamed, each of the other old files gets a note that names its own draft and the first one.
Once the first is gone, the save counts, and what a kill has left in the other drafts is read instead of the old files.
"""

import contextlib
import os
import warnings
from collections.abc import Iterator
from typing import BinaryIO

from relight._core.system import host
from relight._formats.saving.hidden import checksum
from relight._formats.saving.overwriting import unfinished_copy


@contextlib.contextmanager
def handing_over(target: str, draft: str, first: str) -> Iterator[None]:
    """Keep a note for the block, that `draft` stands for the real path `target` once the draft `first` is gone."""
    with contextlib.ExitStack() as ending:
        # If there is no old file, none can be misread. A file system without links goes without notes.
        with contextlib.suppress(OSError, ValueError):  # No relative path leads to another of Windows' drives.
            note = _note_of(target)
            ending.callback(_remove, note)
            _remove(note)
            to_first = os.path.relpath(first, os.path.dirname(target))
            host.write_note(note, os.path.join(os.path.basename(draft), to_first))
        yield


def open_latest(path: str) -> BinaryIO:
    """Open a file for reading, or the draft that it was handed over to, or that was being copied over it."""
    with contextlib.suppress(OSError):
        target = os.path.realpath(path)
        names = host.read_note(_note_of(target)).partition(os.sep)[::2]
        draft, first = (os.path.join(os.path.dirname(target), name) for name in names)
        if os.path.isfile(draft) and not os.path.exists(first):
            advice = f"so {draft!r} is read in its place. Rename that to {target!r} before you copy it."
            warnings.warn(f"a save stopped just before it replaced {path!r}, {advice}", stacklevel=1)
            return _open(draft)
    file = _open(path)
    with contextlib.suppress(OSError):
        if (whole := unfinished_copy(file.fileno(), path)) is not None:
            advice = f"so {whole!r} is read in its place. Copy that over it before another program reads it."
            warnings.warn(f"a save has not finished overwriting {path!r}, {advice}", stacklevel=1)
            unfinished, file = file, _open(whole)
            unfinished.close()
    return file


def _open(path: str) -> BinaryIO:
    return open(path, "rb", opener=host.open_file)


def _note_of(target: str) -> str:
    """The name is that of one version of one file, so a note is void once anything else has replaced or changed it."""
    (folder, name), old = os.path.split(target), os.stat(target)
    return os.path.join(folder, f".relight-{checksum(name)}-{old.st_ino:x}-{old.st_mtime_ns:x}{host.NOTE_SUFFIX}")


def _remove(note: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(note)
