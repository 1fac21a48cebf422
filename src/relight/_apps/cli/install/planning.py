"""Deciding what to install.

pip cannot be told to overlook a package's requirement. So the tree of requirements is walked first. A package whose
requirements need a change is *held*: it is installed alone, and its changed requirements are asked for directly. So is
every package that requires a held one. The installer resolves all the rest.
"""

import contextlib
import ctypes.util
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from relight._apps.cli import environment
from relight._apps.cli.install.installers import Installer, InstallerError, Package
from relight._apps.cli.output import CommandError
from relight._apps.cli.requirements import Listing, Wanted, why_left_out, why_too_old

_NUMPY_1 = Wanted("numpy", SpecifierSet("<2"))
_PYTHON = f"Python {sys.version_info.major}.{sys.version_info.minor}"
_FETCHES_AT_ONCE = 4


class Change(NamedTuple):
    """A requirement that was left out (`new` is None), added (`old` is None) or changed."""

    old: Wanted | None
    new: Wanted | None
    reason: str


@dataclass
class Plan:
    """The steps to take, in this order, and how they differ from what was asked for."""

    removed: list[str] = field(default_factory=list)
    resolved: list[Wanted] = field(default_factory=list)
    held: list[Wanted] = field(default_factory=list)
    #: The packages that must come as wheels. A resolver would otherwise try to compile old releases.
    compiled: set[str] = field(default_factory=set)
    changes: list[Change] = field(default_factory=list)


class _Outcome(NamedTuple):
    """What becomes of one requirement, taken alone."""

    wanted: Wanted | None
    package: Package | None = None
    #: Why it was changed, if it was.
    reason: str | None = None
    has_wheel: bool = False

    def children(self) -> list[Wanted]:
        return self.package.wants(self.wanted.extras) if self.wanted and self.package else []


class Planner:
    """Makes a plan, by asking an installer. It changes nothing in the environment."""

    def __init__(self, installer: Installer, show: Callable[[str], None]) -> None:
        self._installer, self._show = installer, show
        self._own = environment.own_requirements()
        self._outcomes: dict[Wanted, _Outcome] = {}
        self._wheels: list[Package] = []

    def plan(self, listing: Listing) -> Plan:
        """Return a plan that the installer can carry out, or raise."""
        plan, roots = Plan(), list(listing.wanted)
        for wanted in roots:  # Relight itself is left out, but not what its extras ask for.
            if wanted.name == "relight" and wanted.extras and (ours := self._installer.installed("relight")):
                roots += [each for each in ours.wants(wanted.extras) if each not in roots]
        self._walk(roots)
        while added := [each for each in listing.constraints if each not in roots and each.name in self._names()]:
            roots += added
            self._walk(added)
        opencv = self._keep_one_opencv(plan)
        self._gather(roots, plan)
        for outcome in list(self._outcomes.values()):
            if outcome.package and outcome.package.is_compiled and outcome.has_wheel:
                plan.compiled.add(outcome.package.name)
            if outcome.package and outcome.package.needs_numpy_1 and _NUMPY_1 not in plan.resolved:
                plan.resolved.append(_NUMPY_1)
                plan.changes.append(Change(None, _NUMPY_1, f"{outcome.package} was compiled for NumPy 1"))
        # If NumPy has to change, these may have to change with it.
        plan.resolved += [opencv, *(Wanted(name, versions) for name, versions in self._own.items())]
        plan.compiled |= {opencv.name, "numpy"}
        self._lift_conflicts(plan)
        return plan

    def _names(self) -> set[str]:
        return {each.name for each in self._outcomes}

    def _walk(self, level: Sequence[Wanted]) -> None:
        """Examine some requirements, and all that they lead to."""
        with ThreadPoolExecutor(_FETCHES_AT_ONCE) as pool:
            while level := [each for each in dict.fromkeys(level) if each not in self._outcomes]:
                self._show(f"looking at {', '.join(each.name or each.location for each in level)}")
                outcomes = list(pool.map(self._examine, level))
                self._outcomes.update(zip(level, outcomes, strict=True))
                level = [child for outcome in outcomes for child in outcome.children()]

    def _examine(self, wanted: Wanted) -> _Outcome:
        if reason := why_left_out(wanted):
            return _Outcome(None, reason=reason)
        if reason := why_too_old(wanted):
            return self._examine(wanted.lifted())._replace(reason=reason)
        if wanted.name == "torch":  # It is gigabytes, and Relight already has it.
            return _Outcome(wanted)
        try:
            return _Outcome(wanted, self._installer.fetch(wanted, True)) if wanted.location else self._choose(wanted)
        except InstallerError as error:
            raise CommandError(f"cannot get {wanted}, which {wanted.origin} asks for. {error}") from None

    def _choose(self, wanted: Wanted) -> _Outcome:
        """Keep a pin that has a wheel, or that is plain Python. Old C code seldom compiles for a new Python."""
        lifted = wanted.lifted()
        wheel = self._wheel(wanted)
        reason = self._why_unfit(wheel) if wheel else f"it has no wheel for {_PYTHON}"
        if wheel and (not reason or lifted == wanted):
            return _Outcome(wanted, wheel, has_wheel=True)
        newer = self._wheel(lifted, anew=bool(wheel)) if lifted != wanted else None
        if not (newer and newer.is_compiled):
            try:
                return _Outcome(wanted, self._installer.fetch(wanted, may_build=True))
            except InstallerError:
                if lifted == wanted:
                    raise
                reason = f"it cannot be installed on {_PYTHON}"
        return _Outcome(lifted, newer or self._installer.fetch(lifted, may_build=True), reason, bool(newer))

    def _wheel(self, wanted: Wanted, anew: bool = False) -> Package | None:
        """Return a release that needs no building: the installed one, one that was seen before, or the newest."""
        versions = wanted.versions & self._own.get(wanted.name, SpecifierSet())
        for package in [] if anew else [self._installer.installed(wanted.name), *self._wheels]:
            if package and package.name == wanted.name and versions.contains(package.version, prereleases=True):
                return package
        with contextlib.suppress(InstallerError):
            package = self._installer.fetch(replace(wanted, versions=versions), may_build=False)
            self._wheels.append(package)
            return package
        return None

    def _why_unfit(self, package: Package) -> str | None:
        """A compiled package is tied to what it was compiled against, so its own pins cannot be lifted."""
        if package.needs_numpy_1 and not self._wheel(_NUMPY_1):
            return f"it was compiled for NumPy 1, which {_PYTHON} lacks"
        if package.is_compiled and any(each.name == "torch" and why_too_old(each) for each in package.wants([])):
            return "it was compiled for a PyTorch that is too old for Relight"
        return None

    def _keep_one_opencv(self, plan: Plan) -> Wanted:
        """Replace OpenCV's distributions by the least one that does for all that are asked for or installed."""
        installed = environment.installed_opencv()
        names = [*installed, *self._names().intersection(environment.OPENCV)]
        has_contrib = any("contrib" in name for name in names)
        has_windows = any("headless" not in name for name in names)
        reason = "OpenCV's distributions overwrite each other's files"
        if has_windows and sys.platform == "linux" and not ctypes.util.find_library("GL"):
            has_windows, reason = False, "it needs libGL, which this machine lacks"
        kept = Wanted(f"opencv{'-contrib' * has_contrib}-python{'' if has_windows else '-headless'}")
        for wanted, outcome in list(self._outcomes.items()):
            if outcome.wanted and wanted.name in environment.OPENCV and wanted.name != kept.name:
                new = replace(outcome.wanted, name=kept.name)
                self._walk([new])
                self._outcomes[wanted] = self._outcomes[new]._replace(reason=reason)
        if not names:
            plan.changes.append(Change(None, kept, "MXNet had OpenCV built in"))
        if set(installed) - {kept.name}:
            plan.removed = installed  # All of them, since to remove one takes the files of the others.
        return kept

    def _held_names(self) -> set[str]:
        held: set[str] = set()
        while more := {
            outcome.package.name
            for outcome in self._outcomes.values()
            if outcome.package and outcome.package.name not in held
            if any(self._outcomes[child].reason or child.name in held for child in outcome.children())
        }:
            held |= more
        return held

    def _gather(self, roots: Iterable[Wanted], plan: Plan) -> None:
        """Put each requirement of the project, and of the held packages, in its step of the plan."""
        held, waiting, seen = self._held_names(), list(roots), set[Wanted]()
        for asked in waiting:  # It grows.
            if asked in seen:
                continue
            seen.add(asked)
            self._walk([asked])
            wanted, package, reason, _ = self._outcomes[asked]
            if wanted and package and package.name in held:
                source, package = self._release_of(package.name)
                if not wanted.versions.contains(package.version, prereleases=True):
                    wanted, reason = replace(wanted, versions=SpecifierSet()), f"{source.origin} asks for {source}"
                exact = source if source.location else Wanted(package.name, SpecifierSet(f"=={package.version}"))
                plan.held += [] if exact in plan.held else [exact]
                waiting += package.wants(wanted.extras)
            elif wanted:
                plan.resolved.append(replace(wanted, origin=asked.origin))
            if reason:
                plan.changes.append(Change(asked, wanted, reason))

    def _release_of(self, name: str) -> tuple[Wanted, Package]:
        """Return the release of a held package that most requirements allow, and the one that led to it."""
        found = [(each.wanted, each.package) for each in self._outcomes.values() if each.wanted and each.package]
        found = [(wanted, package) for wanted, package in found if package.name == name]

        def merit(choice: tuple[Wanted, Package]) -> tuple[bool, int]:
            allowing = sum(wanted.versions.contains(choice[1].version, prereleases=True) for wanted, _ in found)
            return bool(choice[0].location), allowing

        return max(found, key=merit)

    def _lift_conflicts(self, plan: Plan) -> None:
        """Lift the pins that can be met alone, but not together with the rest. Earlier ones are kept first."""
        pins = [each for each in plan.resolved if each.origin and each.lifted() != each]
        kept: list[Wanted] = []

        def keeping(some: Sequence[Wanted]) -> list[Wanted]:
            return [each.lifted() if each.origin and each not in some else each for each in plan.resolved]

        def fits(some: Sequence[Wanted]) -> bool:
            self._show(f"resolving with {len(some)} of {len(pins)} pins")
            with contextlib.suppress(InstallerError):
                self._installer.resolve(keeping(some), plan.compiled)
                return True
            return False

        def keep_most(some: Sequence[Wanted]) -> None:
            """Keep what fits of some pins that do not fit all together."""
            for half in [some[: len(some) // 2], some[len(some) // 2 :]] if len(some) > 1 else []:
                if fits([*kept, *half]):
                    kept.extend(half)
                else:
                    keep_most(half)

        if fits(pins):
            return
        try:
            self._installer.resolve(keeping([]), plan.compiled)
        except InstallerError as error:
            raise CommandError(f"the requirements cannot be met, even without their pins. {error}") from None
        keep_most(pins)
        reason = "the other packages cannot be installed beside it"
        plan.changes += [Change(each, each.lifted(), reason) for each in pins if each not in kept]
        plan.resolved = keeping(kept)
