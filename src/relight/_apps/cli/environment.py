"""What is installed here, and which distributions Relight stands in for."""

import importlib.util
import re
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

import relight

FRONT_ENDS = "mxnet", "singa"
#: The distributions that provide `cv2`. They overwrite each other's files.
OPENCV = [f"opencv{contrib}-python{headless}" for contrib in ("", "-contrib") for headless in ("-headless", "")]

_ORIGINALS = re.compile(r"(aws-)?mxnet(-(mkl|native|noarch|gcc\d+|(tensorrt-)?cu\d+(-?mkl)?))?|singa")


def is_original(name: str) -> bool:
    """Whether a distribution is SINGA or a flavour of MXNet, such as `mxnet-cu112`."""
    return bool(_ORIGINALS.fullmatch(canonicalize_name(name)))


def version_of(name: str) -> str | None:
    """Return the installed version of a distribution."""
    return next((each.version for each in metadata.distributions(name=name)), None)


def installed_opencv() -> list[str]:
    """Return those of OpenCV's distributions whose files pip or uv installed. conda lists several, with no files."""
    return [name for name in OPENCV if any(each.read_text("RECORD") for each in metadata.distributions(name=name))]


def own_requirements() -> dict[str, SpecifierSet]:
    """Return the versions that Relight needs of other distributions."""
    listed = (Requirement(line) for line in metadata.requires("relight") or ())
    return {
        canonicalize_name(each.name): each.specifier for each in listed if not each.marker or each.marker.evaluate()
    }


def folder_of(package: str) -> Path | None:
    """Return the folder that importing a package would run, without importing it."""
    spec = importlib.util.find_spec(package)
    return Path(spec.origin).resolve().parent if spec and spec.origin else None


def is_ours(package: str) -> bool:
    """Whether a front end's name leads to Relight's: beside the engine in a checkout, or inside it in a wheel."""
    engine = Path(relight.__file__).resolve().parent
    return folder_of(package) in (engine.parent / package, engine / "_front_ends" / package)
