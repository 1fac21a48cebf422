"""Reading data files of text in blocks of lines, however they were saved."""

import contextlib
import fnmatch
import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from relight._core.types.errors import FormatError
from relight._formats.saving.files import Path, guess_contents, reading
from relight._kernels.native import abi

_LONGEST_LINE = 1 << 26  # A file of another kind may have no line ends at all.
_BLOCK = 1 << 17  # Characters that are converted at once.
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


class Block(NamedTuple):
    """Whole lines, which are worth converting at once, and where the first of them stands."""

    text: str
    number: int
    path: str

    def lines(self, comments: bool = True) -> Iterator[Line]:
        """Yield the stripped lines that are not blank, and that are not comments if `comments`."""
        for number, raw in enumerate(self.text.split("\n"), self.number):
            line = raw.lstrip("\ufeff").strip(" \t")  # Joining files leaves byte order marks in the middle.
            if (content := line.lstrip()) and not (comments and content[0] == "#" and _COMMENT.match(content)):
                yield Line(line, number, self.path)

    def rows(self) -> Iterator[Line]:
        """Yield the lines of a table of numbers, without the comments at their ends."""
        for line in self.lines():
            comment = _COMMENT.search(line.text) if "#" in line.text else None
            yield line._replace(text=line.text[: comment.start()].rstrip(" \t")) if comment else line

    def table(self) -> str:
        """Return the text of the rows, perhaps with blanks around them."""
        is_bare = self.text.isascii() and "#" not in self.text
        return self.text if is_bare else "\n".join(row.text for row in self.rows())


def files_in(paths: Path) -> list[str]:
    """Return the files that a path stands for. It may be a folder, a pattern, or several joined by semicolons.

    A last `#file` or `?key=value` is dropped. Those told MXNet where to cache the data, and how to read it faster.
    """
    whole = os.fspath(paths)
    uncached = whole.rpartition("#")[0] or whole
    for text in dict.fromkeys([whole, uncached, re.sub(r"\?\w+=[^/?]*$", "", uncached)]):
        names = [text] if os.path.exists(text) else text.strip(";").split(";")
        found = [_matches(name.removeprefix("file://")) for name in names]
        if None not in found:
            break
    # Whoever opens a name that stands for nothing says that it is missing.
    return [file for name, files in zip(names, found, strict=True) for file in ([name] if files is None else files)]


def _matches(name: str) -> list[str] | None:
    """Return the files of one name, or None if it stands for nothing. Only its last part can be a pattern."""
    if os.path.exists(name):
        return _files_of(name) if os.path.isdir(name) else [name]
    folder, pattern = os.path.split(name)
    if not (set(pattern) & set("*+?[(|") and os.path.isdir(folder or os.curdir)):  # A dot alone is a dot.
        return None
    files = _files_of(folder or os.curdir)
    for expression in pattern, fnmatch.translate(pattern):  # MXNet knew only regular expressions.
        with contextlib.suppress(re.error):
            if found := [file for file in files if re.fullmatch(expression, os.path.basename(file))]:
                return found
    return None


def _files_of(folder: str) -> list[str]:
    return sorted(each.path for each in os.scandir(folder) if each.is_file() and each.name[0] != ".")


def blocks_of(path: Path) -> Iterator[Block]:
    """Yield a file's text. Any line ends will do. It is UTF-8, UTF-16 or UTF-32; other bytes pass as in paths."""
    number = 1
    with reading(path) as file:
        encoding = json.detect_encoding(file.peek(4)[:4])  # type: ignore[attr-defined]
        errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
        with io.TextIOWrapper(file, encoding, errors) as text:
            while start := text.read(_BLOCK):
                codes = np.frombuffer(start.encode(errors="surrogatepass"), np.uint8)  # str.count is 6 times slower.
                rest, last = text.readline(_LONGEST_LINE), number + int(np.count_nonzero(codes == ord("\n")))
                if len(rest) == _LONGEST_LINE:
                    raise FormatError(f"line {last} has more than {_LONGEST_LINE} characters. Is this a text file?")
                yield Block(start + rest, number, os.fspath(path))
                number = last + 1


def lines_of(path: Path, comments: bool = True) -> Iterator[Line]:
    """Yield a file's stripped lines that are not blank, and that are not comments if `comments`."""
    for block in blocks_of(path):
        yield from block.lines(comments)


def without_rows(blocks: Iterable[Block], count: int) -> Iterator[Block]:
    """Leave out the first rows."""
    for block in blocks:
        skipped = list(islice(block.rows(), count)) if count else []
        count -= len(skipped)
        if not count:
            yield _split(block, skipped[-1])[1] if skipped else block


def first_rows(blocks: Iterable[Block], count: int) -> Iterator[Block]:
    """Leave out all but the first rows."""
    for block in blocks:
        if kept := list(islice(block.rows(), count)):
            yield _split(block, kept[-1])[0]
        if not (count := count - len(kept)):
            return


def _split(block: Block, after: Line) -> tuple[Block, Block]:
    lines, cut = block.text.split("\n"), after.number + 1 - block.number
    rest = Block("\n".join(lines[cut:]), after.number + 1, block.path)
    return block._replace(text="\n".join(lines[:cut])), rest


def plain_numbers(text: str, separator: str) -> tuple[NDArray[np.float64], NDArray[np.uint8]] | None:
    """Return the numbers in a text, and the code of what follows each: `separator`, a line end, or else a space.

    If it holds anything else, or there is no native library, return None. Its rows must then be read one by one.
    """
    if (library := abi.library()) is None or not text.isascii():
        return None
    data = (text + "\n").encode()
    numbers, marks = np.empty(len(data) // 2 + 1), np.empty(len(data) // 2 + 1, np.uint8)
    code = ord("\n" if separator == " " else separator)
    count = library.relight_read_numbers(data, len(data), code, numbers.ctypes.data, marks.ctypes.data)
    return None if count < 0 else (numbers[:count], marks[:count])
