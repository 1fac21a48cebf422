"""Reading data files of text a line at a time, however they were saved."""

import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from relight._core.types.errors import FormatError
from relight._formats.saving.files import Path, guess_contents, reading

_LONGEST_LINE = 1 << 26  # A file of another kind may have no line ends at all.
_BLOCK = 1 << 18  # Characters that are converted at once.
# A spreadsheet's #N/A or #DIV/0!, and the 1.#INF of C on Windows, are bad values and no comments.
_COMMENT = re.compile(r"#(?!(?:N/?[ADV]|¡?[A-Z/0]{3,9}[!?])(?:$|[\s,;|\"])|(?<=1\.#)[IQS])")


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
    """Yield the stripped lines that are not blank, and that are not comments if `comments`.

    Any line ends will do. The text is UTF-8, UTF-16 or UTF-32; other bytes pass as they do in paths.
    """
    name = os.fspath(path)
    with reading(path) as file:
        encoding = json.detect_encoding(file.peek(4)[:4])  # type: ignore[attr-defined]
        errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
        with io.TextIOWrapper(file, encoding, errors) as text:
            for number, raw in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), 1):
                if len(raw) == _LONGEST_LINE:
                    raise FormatError(f"line {number} has more than {_LONGEST_LINE} characters. Is this a text file?")
                line = raw.lstrip("\ufeff").strip(" \t\n")  # Joining files leaves byte order marks in the middle.
                if (content := line.lstrip()) and not (comments and content[0] == "#" and _COMMENT.match(content)):
                    yield Line(line, number, name)


def table_lines(path: Path) -> Iterator[Line]:
    """Yield the lines of a table of numbers, without the comments at their ends."""
    for line in lines_of(path):
        comment = _COMMENT.search(line.text) if "#" in line.text else None
        yield line._replace(text=line.text[: comment.start()].rstrip(" \t")) if comment else line


def blocks_of(lines: Iterable[Line]) -> Iterator[list[Line]]:
    """Gather lines into lists that are worth converting at once."""
    block, size = [], 0
    for line in lines:
        block.append(line)
        size += len(line.text) + 64
        if size > _BLOCK:
            yield block
            block, size = [], 0
    if block:
        yield block
