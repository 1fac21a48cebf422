"""Install an old project's requirements beside Relight, with pip or uv, and say what had to change.

Every flavour of mxnet is left out, and pins that this Python cannot meet are lifted, also where another package asks
for them. Nothing is installed until the whole has been resolved, and no file of the project is changed.

examples:
  relight install -r requirements.txt
  relight install "gluonts[mxnet]==0.16.2"
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from packaging.specifiers import SpecifierSet

from relight._apps.cli import environment, output, requirements
from relight._apps.cli.install.installers import Installer, InstallerError
from relight._apps.cli.install.planning import Change, Plan, Planner
from relight._apps.cli.output import CommandError, counted, say

_COMMAND_LINE = "the command line"


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""

    def add_many(*flags: str, metavar: str, help: str) -> None:
        parser.add_argument(*flags, action="append", default=[], metavar=metavar, help=help)

    parser.add_argument("packages", nargs="*", metavar="PACKAGE", help="a requirement, a project's folder, or a URL")
    add_many("-r", "--requirement", metavar="FILE", help="install what this file lists")
    add_many("-c", "--constraint", metavar="FILE", help="keep to the versions in this file, as far as they can be met")
    add_many("-e", "--editable", metavar="FOLDER", help="install this project in place")
    add_many("-f", "--find-links", metavar="PLACE", help="also look for packages in this folder or page")
    parser.add_argument("-i", "--index-url", metavar="URL", help="use this index")
    parser.add_argument("--no-index", action="store_true", help="use no index, but only --find-links")
    parser.add_argument("--installer", choices=["pip", "uv"], help="by default, the one that installed Relight")
    parser.add_argument("--ignore-hashes", action="store_true", help="install a file's packages without its hashes")
    parser.add_argument("--dry-run", action="store_true", help="say what would change, and install nothing")
    output.add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    """Plan, install, and return 1 if Relight does not work afterwards."""
    listing = _listing(args)
    installer = Installer(args.installer, listing.index_options)
    with output.progress() as show:
        plan = Planner(installer, show).plan(listing)
    faults = [] if args.dry_run else _carry_out(plan, installer)
    if args.json:
        changes = [
            {"by": old and old.origin, "old": old and str(old), "new": new and str(new), "reason": reason}
            for old, new, reason in plan.changes
        ]
        output.print_json({"installer": installer.name, "changes": changes, "removed": plan.removed, "faults": faults})
        return int(bool(faults))
    for change in plan.changes:
        say(_described(change, is_done=not args.dry_run))
    if plan.removed:
        verb = "Would remove" if args.dry_run else "Removed"
        say(f"{verb} {' and '.join(plan.removed)}, so that only one distribution provides cv2.")
    for fault in faults:
        say(f"Fault: {fault}")
    changed = counted(len(plan.changes), "change")
    if args.dry_run:
        say(f"Nothing was installed. {installer.name} can meet the requirements, with {changed}.")
    elif not faults:
        say(
            f"Installed with {installer.name}, with {changed}, and Relight works. Start old scripts with `relight run`."
        )
    return int(bool(faults))


def _listing(args: argparse.Namespace) -> requirements.Listing:
    listing = requirements.Listing()
    for text in args.packages:
        if text.endswith(".txt") and Path(text).is_file():
            raise CommandError(f"to install what {text!r} lists, write -r before it.")
        listing.wanted += requirements.parse(text, _COMMAND_LINE)
    for text in args.editable:
        listing.wanted += requirements.parse(text, _COMMAND_LINE, is_editable=True)
    for name in args.requirement:
        listing.read(Path(name))
    for name in args.constraint:
        listing.read(Path(name), as_constraints=True)
    if not (args.packages or args.editable or args.requirement):
        raise CommandError("name some packages, or a file of them after -r.")
    if listing.has_hashes and not args.ignore_hashes:
        raise CommandError("hashes cannot be checked once pins may change. To do without them, add --ignore-hashes.")
    listing.index_options += [f"--find-links={place}" for place in args.find_links]
    listing.index_options += [f"--index-url={args.index_url}"] if args.index_url else []
    listing.index_options += ["--no-index"] if args.no_index else []
    return listing


def _carry_out(plan: Plan, installer: Installer) -> list[str]:
    """Return the faults that `doctor` then finds. It needs a new process, since this one has the old NumPy."""
    removed = [requirements.Wanted(name, SpecifierSet(f"=={environment.version_of(name)}")) for name in plan.removed]
    if removed:
        installer.uninstall(plan.removed)
    try:
        installer.install(plan.resolved, plan.compiled)
    except (InstallerError, KeyboardInterrupt):
        if removed:  # Or a failure would leave the environment without OpenCV.
            output.note(f"putting back {' and '.join(map(str, removed))}.")
            installer.install_alone(removed)
        raise
    if plan.held:
        installer.install_alone(plan.held)
    command = [sys.executable, "-P", "-m", "relight", "doctor", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    try:
        return json.loads(done.stdout)["faults"]
    except ValueError:
        last_words = done.stderr.strip().rpartition("\n")[2]
        return [f"Relight no longer starts: {last_words}"]


def _described(change: Change, is_done: bool) -> str:
    old, new, reason = change
    version = environment.version_of(new.name) if new and is_done else None
    result = f" Installed {version}." if version else ""
    if old is None:
        return f"Added {new}: {reason}.{result}"
    action = f"Changed {old} to {new}" if new else f"Left out {old}"
    return f"{action} ({old.origin}): {reason}.{result}"
