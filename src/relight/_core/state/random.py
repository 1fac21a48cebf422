"""Random state: a generator for each device, apart from PyTorch's global one, and the twisters that all CPUs share."""

import contextlib
from collections import Counter
from collections.abc import Iterator

import numpy as np
import torch

from relight._core.state.twisters import Twisters
from relight._core.system.locks import fork_safe_lock
from relight._core.types.devices import CPU, KIND_CODES, Device

_generators: dict[Device, torch.Generator] = {}
_root = np.random.SeedSequence()  # From the operating system, until the program sets a seed.
#: The seeds of the devices that were seeded alone since.
_own_seeds: dict[Device, np.random.SeedSequence] = {}
#: How many children have been forked since each of those was set. `None` stands for the root.
_children: Counter[Device | None] = Counter()
#: A parent's generators. To free one would touch its GPU.
_inherited: list[torch.Generator] = []
_lock = fork_safe_lock()

#: Where the samplers that give MXNet's numbers draw from; see `twisters`. Kernels may keep these.
parallel, serial = Twisters(1024), Twisters(1)
#: MXNet multiplies a seed by this, except for the serial twister when one device is seeded.
_SEED_FACTOR = 127
#: The device that was last seeded alone and so seeded the twisters, or `None`.
_twisters_device: Device | None = None


def generator_for(device: Device) -> torch.Generator:
    """Return the device's generator. A forked child has other ones, so do not keep it."""
    if (generator := _generators.get(device)) is not None:
        return generator
    target = device.to_torch()
    with _lock:
        return _generators.setdefault(device, torch.Generator(target).manual_seed(_stream_seed(device)))


def seed(value: int | None, device: Device | None = None) -> None:
    """Seed one device, or give every device a different stream derived from `value`.

    `None` takes a fresh seed from the operating system.
    """
    global _root, _twisters_device
    _children[device] = 0
    root = np.random.SeedSequence(None if value is None else value % 2**64)
    if device is None:
        _root = root
        _own_seeds.clear()
    else:
        _own_seeds[device] = root
    for each in list(_generators) if device is None else [device]:
        generator_for(each).manual_seed(_stream_seed(each))
    if device is None or not device.is_gpu:
        _twisters_device = device
        if value is None:
            _scatter_twisters()
        else:
            parallel.seed(value * _SEED_FACTOR)
            serial.seed(value * _SEED_FACTOR if device is None else value)


def new_seed() -> int:
    """Draw a seed for a worker. That leaves the twisters alone, as starting a worker did in MXNet."""
    return int(torch.randint(2**62, (), generator=generator_for(CPU)))


def count_child() -> None:
    """Call this before each fork."""
    _children.update([None, *_own_seeds])


def branch_off() -> None:
    """In a new child, begin streams that follow from the parent's seeds and differ from those of its other children.

    The generators are replaced, since a thread of the parent may have been drawing from one, and have left it locked.
    """
    global _root
    _root = _branch(_root, 0, _children[None])  # No kind of device has the code 0.
    _own_seeds.update({device: _branch(root, 0, _children[device]) for device, root in _own_seeds.items()})
    _children.clear()
    _inherited.extend(_generators.values())
    _generators.clear()
    _scatter_twisters()


@contextlib.contextmanager
def rewound() -> Iterator[None]:
    """Put every stream back where it was, after the block."""
    states = {device: generator.get_state() for device, generator in list(_generators.items())}
    banks = {bank: Twisters(len(bank.states)).copy(bank) for bank in (parallel, serial)}
    try:
        yield
    finally:
        for bank, before in banks.items():
            bank.copy(before)
        for device, generator in list(_generators.items()):
            if device in states:
                generator.set_state(states[device])
            else:
                generator.manual_seed(_stream_seed(device))


def _scatter_twisters() -> None:
    """Seed the twisters where there are no numbers of MXNet's to give: without a seed, or in a child."""
    root = _root if _twisters_device is None else _own_seeds[_twisters_device]
    for bank, first in zip((parallel, serial), root.generate_state(3)[1:], strict=True):
        bank.seed(int(first))


def _stream_seed(device: Device) -> int:
    stream = _own_seeds.get(device) or _branch(_root, KIND_CODES[device.kind], device.id % 2**32)
    return int(stream.generate_state(1)[0])


def _branch(root: np.random.SeedSequence, *path: int) -> np.random.SeedSequence:
    return np.random.SeedSequence(root.entropy, spawn_key=(*root.spawn_key, *path))


_scatter_twisters()
