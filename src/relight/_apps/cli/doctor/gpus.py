"""Which build of PyTorch a machine's GPUs need. The driver is asked, since a wrong build sees no GPU at all."""

import csv
import subprocess
from collections.abc import Sequence
from typing import NamedTuple


class Card(NamedTuple):
    """A GPU as its driver lists it."""

    name: str
    capability: float
    driver: int


class _Build(NamedTuple):
    name: str
    requirement: str
    oldest_driver: int
    capabilities: tuple[float, float]


#: From the CUDA support matrix in PyTorch's RELEASE.md, with the last release of those that it has dropped.
_BUILDS = [
    _Build("cu130", "torch", 580, (7.5, float("inf"))),
    _Build("cu126", "torch<2.15", 525, (5.0, 9.0)),
    _Build("cu128", "torch<2.12", 570, (7.5, 12.0)),
]


def cards() -> list[Card]:
    """Return the NVIDIA GPUs. There are none without a driver."""
    command = ["nvidia-smi", "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader"]
    try:
        lines = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout.splitlines()
        rows = filter(None, csv.reader(lines, skipinitialspace=True))
        return [Card(name, float(capability), int(driver.partition(".")[0])) for name, capability, driver in rows]
    except (OSError, subprocess.SubprocessError, ValueError):
        return []


def advice(found: Sequence[Card]) -> str:
    """Name the build that runs on all of some GPUs, or say why there is none."""
    driver = found[0].driver
    names = " and ".join(dict.fromkeys(f"{card.name} (compute capability {card.capability})" for card in found))
    fitting = [
        build
        for build in _BUILDS
        if all(build.capabilities[0] <= card.capability <= build.capabilities[1] for card in found)
    ]
    if not fitting:
        return f"No build of PyTorch that Relight can use runs on {names}."
    for build in fitting:
        if driver >= build.oldest_driver:
            command = f'uv pip install --reinstall-package torch --torch-backend {build.name} "{build.requirement}"'
            return f"For {names} and driver {driver}, install PyTorch's {build.name} build: `{command}`."
    build = min(fitting, key=lambda each: each.oldest_driver)
    return (
        f"For {names}, update driver {driver} to {build.oldest_driver} or later, and use PyTorch's {build.name} build."
    )
