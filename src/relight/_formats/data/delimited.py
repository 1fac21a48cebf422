"""CSV files of numbers, as spreadsheets and programs save them. Each file's first row settles how it is read."""

import contextlib
import csv
import re
import warnings
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relight._formats.data.text import Block, Line, blocks_of, files_in, plain_numbers, without_rows
from relight._formats.saving.files import Path

#: In the order in which they are tried. A space stands for any run of white space.
_SEPARATORS = ",;\t| "
_MAX_HEADER_LINES = 4
_DECIMAL_COMMA = re.compile(r"[+-]?\d*+,\d++(?:[eE][+-]?\d++)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
# A word, perhaps as a unit in brackets or after another language's comment mark; or text in an unknown encoding.
_NAME = re.compile(r"[(\[%/ ]*+[^\W\d]|[\udc80-\udcff]\D*+$")
_MISSING = frozenset("na n/a null none missing true false".split())


def csv_rows(paths: Path, width: int, dtype: np.dtype[Any]) -> Iterator[NDArray[Any]]:
    """Yield matrices with rows of `width` numbers from a file, or from all those in a folder. An empty field is 0."""
    for path in files_in(paths):
        blocks, first = blocks_of(path), []
        start: list[Line] = []
        while (missing := _MAX_HEADER_LINES + 1 - len(start)) and (block := next(blocks, None)):
            if lines := list(islice(block.rows(), missing)):
                first.append(block)
                start += lines
        if start:
            dialect, skipped = _recognize(start, width, dtype)
            for block in without_rows(chain(first, blocks), skipped):
                yield from dialect.rows(block)


class _Dialect:
    """One file's separator, and the decimal mark that it has used so far."""

    def __init__(self, separator: str, width: int, dtype: np.dtype[Any]) -> None:
        self._separator, self._width, self._dtype = separator, width, dtype
        self._mark: str | None = None

    def fields(self, text: str) -> list[str]:
        if self._separator == " ":
            return [field.strip('"') for field in text.split()]
        fields = text.split(self._separator)
        if '"' in text:
            with contextlib.suppress(csv.Error):
                fields = next(csv.reader([text], delimiter=self._separator, skipinitialspace=True))
            if len(fields) == 1 < self._width:  # A spreadsheet had the whole row in one cell.
                fields = fields[0].split(self._separator)
        fields = [field.strip().strip('"') for field in fields]
        return fields if any(fields[self._width :]) else fields[: self._width]

    def is_row(self, text: str) -> bool:
        fields = self.fields(text)
        return len(fields) == self._width and any(fields) and all(map(self._is_number, filter(None, fields)))

    def is_header(self, text: str) -> bool:
        names = [field for field in self.fields(text) if field]
        has_value = any(self._is_number(name) or name.lower() in _MISSING for name in names)
        return not has_value and any(map(_NAME.match, names))

    def is_heading(self, lines: list[Line]) -> bool:
        """Whether lines are a title and a header. A spreadsheet saves a blank row between those as empty fields."""
        inner = [line for line in lines[1:-1] if any(self.fields(line.text))]
        return all(self.is_header(line.text) for line in [*lines[:1], *inner, *lines[-1:]])

    def rows(self, block: Block) -> Iterator[NDArray[Any]]:
        rows = self._plain_rows(block.table())
        return (self._row(line)[None] for line in block.rows()) if rows is None else iter([rows])

    def _is_number(self, field: str) -> bool:
        try:
            float(field)
        except ValueError:
            return self._separator != " " and bool(_DECIMAL_COMMA.fullmatch(field))
        return True

    def _plain_rows(self, text: str) -> NDArray[Any] | None:
        """Convert many lines at once, unless something is irregular. The slow way can say what and where."""
        has_points = "." in text
        if self._mark == ",":
            if has_points or self._separator == ",":
                return None
            text = text.replace(",", ".")
        if (found := plain_numbers(text, self._separator)) is None:
            return None
        numbers, marks = found
        if not len(numbers) or len(numbers) % self._width or not _fits(numbers, self._dtype):
            return None
        of_a_row = np.frombuffer(f"{self._separator * (self._width - 1)}\n".encode(), np.uint8)
        if (marks.reshape(-1, self._width) != of_a_row).any():
            return None
        self._mark = "." if has_points else self._mark
        with np.errstate(over="ignore"):
            return numbers.astype(self._dtype).reshape(-1, self._width)

    def _row(self, line: Line) -> NDArray[Any]:
        fields, numbers = self.fields(line.text), []
        for column, field in enumerate(fields, 1):
            try:
                numbers.append(_number(self._with_point(field, line) or "0", self._dtype))
            except (ValueError, OverflowError):
                hint = " If this line is a header, remove it or start it with '#'." if line.number == 1 else ""
                cause = f"column {column} is {field!r:.60}, which is not a {self._dtype} number.{hint}"
                raise line.fault(cause) from None
        if len(numbers) != self._width:
            hint = " If that is a decimal comma, make it a point." if _DECIMAL_COMMA.fullmatch(line.text) else ""
            raise line.fault(
                f"there are {len(numbers)} values, but the shape that was asked for has {self._width}.{hint}"
            )
        if not any(fields):
            warnings.warn(
                f"{line.path!r} has rows in which every field is empty. They are read as zeros.", stacklevel=1
            )
        with np.errstate(over="ignore"):
            return np.array(numbers, self._dtype)

    def _with_point(self, field: str, line: Line) -> str:
        mark = "." if "." in field else "," if "," in field and self._is_number(field) else None
        if mark and self._mark not in (None, mark):
            raise line.fault(f"the decimal mark was {self._mark!r} so far, but here is {field!r:.60}.")
        # Semicolons are what spreadsheets write where the comma is the decimal mark.
        if self._mark is None and self._separator != ";" and _THOUSANDS.fullmatch(field):
            raise line.fault(f"the comma in {field!r} may mark decimals or thousands. Use a point, or neither.")
        self._mark = mark or self._mark
        return field.replace(",", ".") if mark == "," else field


def _recognize(start: list[Line], width: int, dtype: np.dtype[Any]) -> tuple[_Dialect, int]:
    """Return the dialect of a file that starts with these lines, and how many of them are its title and header."""

    def shows(line: Line, separator: str) -> bool:
        return separator in (line.text.rstrip(separator) if width > 1 else line.text)  # "1,5;" need not be 1.5 and 0.

    for position, line in enumerate(start):
        # Without a separator in sight, "1,5" is more likely two values than one with a decimal comma.
        dialects = (_Dialect(each, width, dtype) for each in _SEPARATORS if each == "," or shows(line, each))
        if dialect := next((each for each in dialects if each.is_row(line.text)), None):
            _check_for_numbered_columns([dialect.fields(each.text) for each in start[position:][:2]], line)
            return dialect, position if dialect.is_heading(start[:position]) else 0
    # The file will be refused, or begins with empty rows. The likeliest separator makes the best message.
    dialect = _Dialect(next((each for each in ";|,\t " if shows(start[-1], each)), ","), width, dtype)
    has_header = len(start) > 1 and dialect.is_header(start[0].text) and not dialect.is_header(start[1].text)
    return dialect, int(has_header)


def _check_for_numbered_columns(rows: list[list[str]], line: Line) -> None:
    """The header that pandas writes for an array is a row of numbers too, with an empty field above any index."""
    has_index = not rows[0][0] and rows[-1][0] == "0"
    names = rows[0][has_index:]
    counts_up = all(field == str(column) for column, field in enumerate(names))
    if counts_up and (has_index or (len(names) > 1 and all("." in field for field in rows[-1]))):
        warnings.warn(f"{line.path!r}, line {line.number} is read as data, but may be a header.", stacklevel=1)


def _fits(values: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    if dtype.kind == "f":
        return True
    low, high = _limits(dtype)
    low, high = max(low, 1 - 2**53), min(high, 2**53 - 1)
    return bool(((low <= values) & (values <= high) & (values == np.floor(values))).all())


def _number(text: str, dtype: np.dtype[Any]) -> float:
    if dtype.kind == "f":
        return float(text)
    whole = int(text) if text.lstrip("+-").isdecimal() else float(text)
    low, high = _limits(dtype)
    if whole != int(whole) or not low <= whole <= high:
        raise ValueError(text)
    return int(whole)


def _limits(dtype: np.dtype[Any]) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
