"""Reading data files of text a line at a time, however they were saved."""

import codecs
import io
import os
from collections.abc import Iterator
from typing import NamedTuple

from relight._core.errors import FormatError
from relight._formats.files import Path, guess_contents, reading

_LONGEST_LINE = 1 << 26  # A file of another kind may have no line ends at all.


class Line(NamedTuple):
    """A line's text, and where it stands."""

    text: str
    number: int
    path: str

    def fault(self, cause: str) -> FormatError:
        """Return an error that points at this line."""
        hint = guess_contents(self.text[:64].encode(errors="surrogateescape")) if self.number == 1 else ""
        return FormatError(f"{self.path!r}, line {self.number}: {cause}{hint}")


def files_in(paths: Path) -> list[str]:
    """Return the files that a path stands for. It may be a folder, or several paths joined by semicolons."""
    whole = os.fspath(paths)
    found = []
    for name in [whole] if os.path.exists(whole) else whole.strip(";").split(";"):
        if os.path.isdir(name):
            found += sorted(each.path for each in os.scandir(name) if each.is_file() and each.name[0] != ".")
        else:
            found.append(name)
    return found


def lines_of(path: Path, comments: bool = True) -> Iterator[Line]:
    """Yield the stripped lines that are not blank, and that do not start with `#` if `comments`.

    Any line ends will do. The text is UTF-8, or UTF-16 with a byte order mark; other bytes pass as they do in paths.
    """
    name = os.fspath(path)
    with reading(path) as file:
        start = file.peek(2)[:2]  # type: ignore[attr-defined]
        is_wide = start in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        encoding, errors = ("utf-16", "replace") if is_wide else ("utf-8", "surrogateescape")
        with io.TextIOWrapper(file, encoding, errors) as text:
            for number, raw in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), 1):
                if len(raw) == _LONGEST_LINE:
                    raise FormatError(f"line {number} has more than {_LONGEST_LINE} characters. Is this a text file?")
                line = raw.lstrip("\ufeff").strip(" \t\n")  # Joining files leaves byte order marks in the middle.
                if (first := line.lstrip()[:1]) and not (comments and first == "#"):
                    yield Line(line, number, name)
