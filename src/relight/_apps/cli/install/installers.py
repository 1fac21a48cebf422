"""Running pip or uv, and looking into the packages that they fetch."""

import importlib.util
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from relight._apps.cli.output import CommandError
from relight._apps.cli.requirements import Wanted


class InstallerError(CommandError):
    """A refusal of pip or uv, in its own words."""


@dataclass(frozen=True)
class Package:
    """A release of a distribution."""

    name: str
    version: str
    requirements: tuple[Requirement, ...] = ()
    is_compiled: bool = False
    #: Whether it was compiled against NumPy 1, and so cannot be imported beside NumPy 2. Few such releases say so.
    needs_numpy_1: bool = False

    @classmethod
    def of(cls, distribution: metadata.Distribution) -> "Package":
        """Describe a distribution whose files are at hand."""
        requirements = []
        for line in distribution.requires or ():
            try:
                requirements.append(Requirement(line))
            except InvalidRequirement as error:
                raise InstallerError(f"{distribution.name} has a malformed requirement: {error}") from None
        binaries = [Path(each.locate()) for each in distribution.files or () if each.suffix in (".so", ".pyd")]
        is_old = any(each.name.lower() == "numpy" for each in requirements) and any(map(_names_only_numpy_1, binaries))
        name = canonicalize_name(distribution.name)
        return cls(name, distribution.version, tuple(requirements), bool(binaries), is_old)

    def wants(self, extras: Iterable[str]) -> list[Wanted]:
        """Return its requirements on this Python, with those of some extras."""
        return [
            Wanted.of(each, str(self))
            for each in self.requirements
            if not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in ["", *extras])
        ]

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


def _names_only_numpy_1(binary: Path) -> bool:
    """An extension imports NumPy's C API by the name of its module, which NumPy 2 changed."""
    contents = binary.read_bytes() if binary.is_file() else b""
    return b"_ARRAY_API" in contents and b"numpy._core" not in contents


class Installer:
    """pip or uv, working on the environment of this Python."""

    def __init__(self, name: str | None, index_options: Sequence[str]) -> None:
        """By default it is the one that installed Relight, if that is at hand."""
        found = {}
        if importlib.util.find_spec("pip"):
            found["pip"] = [sys.executable, "-P", "-m", "pip"], ["--disable-pip-version-check"]
        if uv := shutil.which("uv") or shutil.which("uv", path=Path(sys.executable).parent):
            found["uv"] = [uv, "pip"], ["--python", sys.executable]
        usual = (metadata.distribution("relight").read_text("INSTALLER") or "").strip()
        self.name = name or (usual if usual in found else next(iter(found), "pip or uv"))
        if self.name not in found:
            raise CommandError(f"cannot find {self.name}. `python -m ensurepip` installs pip.")
        self._program, self._options = found[self.name]
        self._index_options = index_options

    def installed(self, name: str) -> Package | None:
        """Return the installed release of a distribution."""
        return next(map(Package.of, metadata.distributions(name=name)), None)

    def fetch(self, wanted: Wanted, may_build: bool) -> Package:
        """Return the release that would be installed for a requirement, without changing the environment."""
        with tempfile.TemporaryDirectory(prefix="relight-") as folder:
            options = [
                "--target",
                folder,
                "--no-deps",
                "--no-compile",
                *([] if may_build else ["--only-binary", ":all:"]),
            ]
            self._run("install", *self._index_options, *options, str(wanted))
            for distribution in metadata.distributions(path=[folder]):
                return Package.of(distribution)
        raise InstallerError(f"{self.name} installed nothing for {wanted}.")

    def resolve(self, wanted: Sequence[Wanted], compiled: Iterable[str]) -> None:
        """Raise unless some requirements can be met together. The packages in `compiled` must come as wheels."""
        self._run("install", "--dry-run", *self._arguments(wanted, compiled))

    def install(self, wanted: Sequence[Wanted], compiled: Iterable[str]) -> None:
        """Install some requirements, and all that they require."""
        self._run("install", *self._arguments(wanted, compiled), is_shown=True)

    def install_alone(self, wanted: Sequence[Wanted]) -> None:
        """Install some requirements, and nothing that they require."""
        self._run("install", "--no-deps", *self._arguments(wanted, []), is_shown=True)

    def uninstall(self, names: Sequence[str]) -> None:
        """Remove some distributions."""
        self._run("uninstall", *(["--yes"] if self.name == "pip" else []), *names, is_shown=True)

    def _arguments(self, wanted: Sequence[Wanted], compiled: Iterable[str]) -> list[str]:
        wheels = [f"--only-binary={name}" for name in sorted(compiled)]
        return [*self._index_options, *wheels, *(word for each in wanted for word in each.words())]

    def _run(self, verb: str, *arguments: str, is_shown: bool = False) -> None:
        command = [*self._program, verb, *self._options, *arguments]
        if is_shown:
            sys.stdout.flush()
            if status := subprocess.run(command, stdout=sys.__stderr__, check=False).returncode:
                raise InstallerError(f"{self.name} failed with status {status}; its messages are above.")
            return
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if done.returncode:
            lines = [
                line for line in done.stderr.splitlines() if line.strip() and not line.lower().startswith("warning")
            ]
            raise InstallerError(f"{self.name} says: " + " ".join(line[:400] for line in lines[-12:]))
