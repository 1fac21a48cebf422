"""Reading requirements as pip does, and what can be said of one without asking an index."""

import codecs
import os
import re
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from relight._apps.cli import environment
from relight._apps.cli.output import CommandError

_SHORT_OPTIONS = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
}
_INDEX_OPTIONS = "--index-url --extra-index-url --find-links --trusted-host --no-index --pre --only-binary".split()
_HINTS = "--prefer-binary", "--no-binary", "--use-feature", "--require-hashes"
_OPTION = re.compile(r"(-\w|--[\w-]+)[\s=]*(.*)")
_LOCATION = re.compile(r"[\w+]+://|[.~/\\]|[^@;]*[/\\]|[^@;]*\.(whl|zip|tgz|tar(\.\w+)?)(\[.*\])?\s*(;|$)")
#: Older releases install on Python 3.12 and later, but cannot be imported there.
_OLDEST_FOR_3_12 = {"requests": "2.25", "setuptools": "66.1", "six": "1.16", "urllib3": "1.26.5"}
_HASH = re.compile(r"\s+--hash[\s=]+\S+")


@dataclass(frozen=True)
class Wanted:
    """A requirement that applies to this Python."""

    #: The normalised name. A folder or a URL may have none.
    name: str
    versions: SpecifierSet = field(default_factory=SpecifierSet)
    extras: frozenset[str] = frozenset()
    #: A folder, a file or a URL to install from.
    location: str = ""
    is_editable: bool = False
    #: Who asks for it: a file, a distribution or the command line.
    origin: str = field(default="", compare=False)
    line: int = field(default=0, compare=False)

    @classmethod
    def of(cls, requirement: Requirement, origin: str, line: int = 0) -> "Wanted":
        """Convert a parsed requirement, without its marker."""
        name, extras = canonicalize_name(requirement.name), frozenset(requirement.extras)
        return cls(name, requirement.specifier, extras, requirement.url or "", origin=origin, line=line)

    def lifted(self) -> "Wanted":
        """Return the requirement without its upper bounds. An exact version becomes the lowest that is allowed."""
        bounds = []
        for each in self.versions:
            if each.operator in ("==", "~="):
                bounds.append(f">={each.version.removesuffix('.*').partition('+')[0]}")
            elif each.operator in (">", ">=", "!="):
                bounds.append(str(each))
        return replace(self, versions=SpecifierSet(",".join(bounds)))

    def words(self) -> list[str]:
        """Return it as arguments for pip or uv."""
        return ["--editable", str(self)] if self.is_editable else [str(self)]

    def __str__(self) -> str:
        extras = f"[{','.join(sorted(self.extras))}]" if self.extras else ""
        if not self.location:
            return f"{self.name}{extras}{self.versions}"
        if self.name and "://" in self.location:
            return f"{self.name}{extras} @ {self.location}"
        return f"{self.location}{extras}"


@dataclass
class Listing:
    """What some requirement files say."""

    wanted: list[Wanted] = field(default_factory=list)
    constraints: list[Wanted] = field(default_factory=list)
    #: Where to look for packages, as arguments for pip or uv.
    index_options: list[str] = field(default_factory=list)
    has_hashes: bool = False

    def read(self, path: Path, as_constraints: bool = False, within: tuple[Path, ...] = ()) -> None:
        """Add a file, and the files that it includes."""
        if path.resolve() in within:
            raise CommandError(f"{str(path)!r} includes itself.")
        into = self.constraints if as_constraints else self.wanted
        for number, text in _lines(path):
            text, hashes = _HASH.subn("", text)
            self.has_hashes |= bool(hashes)
            if not (match := _OPTION.fullmatch(text)):
                into += parse(text, str(path), number)
                continue
            option, value = _SHORT_OPTIONS.get(match[1], match[1]), match[2].strip("\"'")
            if option in ("--requirement", "--constraint"):
                self.read(path.parent / value, as_constraints or option == "--constraint", (*within, path.resolve()))
            elif option == "--editable":
                into += parse(value, str(path), number, is_editable=True)
            elif option == "--find-links" and (path.parent / value).exists():
                self.index_options += [option, str(path.parent / value)]
            elif option in _INDEX_OPTIONS:
                self.index_options += shlex.split(text)
            elif option not in _HINTS:
                raise CommandError(f"{path}:{number}: the option {option} is not known.")


def parse(text: str, origin: str, line: int = 0, is_editable: bool = False) -> list[Wanted]:
    """Return the requirement in a line of text, or none if its marker says that it is not for this Python."""
    location = ""
    if is_editable or _LOCATION.match(text):
        location, _, marker = re.sub(r"\s*;\s+|\s+;", "\0", text, count=1).partition("\0")
        location, extras = re.split(r"(?=\[[\w, -]*\]$)|$", location, maxsplit=1)
        named = re.search(r"[#&]egg=([\w.-]+)|([\w.]+)-\d[^/\\]*\.whl$", location)
        name = (named[1] or named[2]) if named else ""
        text = f"{name or 'unnamed'}{extras}{marker and ';'}{marker}"
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        place = f"{origin}:{line}" if line else origin
        raise CommandError(f"{place}: {text!r} is not a requirement: {str(error).splitlines()[0]}") from None
    wanted = Wanted.of(requirement, origin, line)
    if location:
        wanted = replace(wanted, name=name and wanted.name, location=location, is_editable=is_editable)
    return [wanted] if not requirement.marker or requirement.marker.evaluate() else []


def why_left_out(wanted: Wanted) -> str | None:
    """Return why a requirement should not be installed at all."""
    if environment.is_original(wanted.name):
        return "Relight takes its place"
    if wanted.name == "relight":
        return "it is installed"
    if wanted.name in sys.stdlib_module_names:
        return "it is part of Python now"
    if wanted.name == "pkg-resources":  # Debian's `pip freeze` listed it.
        return "it is no distribution"
    return None


def why_too_old(wanted: Wanted) -> str | None:
    """Return why no version that a requirement allows can run here."""
    needed = environment.own_requirements().get(wanted.name)
    if needed is not None and (needed & wanted.versions).is_unsatisfiable():
        return f"Relight needs {wanted.name}{needed}"
    oldest = _OLDEST_FOR_3_12.get(wanted.name) if sys.version_info >= (3, 12) else None
    if oldest and (wanted.versions & f">={oldest}").is_unsatisfiable():
        return f"Python 3.12 and later need {wanted.name}>={oldest}"
    return None


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield each line's number and text, with continued lines joined, comments dropped and variables filled in."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise CommandError(f"cannot read {str(path)!r}: {error.strerror}.") from None
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # As PowerShell's `pip freeze >` writes it.
    start, text = 0, ""
    for number, line in enumerate([*data.decode("utf-16" if is_wide else "utf-8-sig", "replace").splitlines(), ""], 1):
        start, text = start or number, text + re.sub(r"(^|\s)#.*", "", line)
        if text.endswith("\\"):
            text = text[:-1]
            continue
        if text.strip():
            yield start, re.sub(r"\$\{([A-Z0-9_]+)\}", lambda match: os.environ.get(match[1], match[0]), text.strip())
        start, text = 0, ""
