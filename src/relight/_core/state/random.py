"""Random state: one stream for each device, apart from PyTorch's global one."""

import contextlib
from collections import Counter
from collections.abc import Iterator

import numpy as np
import torch

from relight._core.system.locks import fork_safe_lock
from relight._core.types.devices import KIND_CODES, Device

_generators: dict[Device, torch.Generator] = {}
_root = np.random.SeedSequence()  # From the operating system, until the program sets a seed.
#: The seeds of the devices that were seeded alone since.
_own_seeds: dict[Device, np.random.SeedSequence] = {}
#: How many children have been forked since each of those was set. `None` stands for the root.
_children: Counter[Device | None] = Counter()
#: A parent's generators. To free one would touch its GPU.
_inherited: list[torch.Generator] = []
_lock = fork_safe_lock()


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
    global _root
    _children[device] = 0
    root = np.random.SeedSequence(None if value is None else value % 2**64)
    if device is None:
        _root = root
        _own_seeds.clear()
    else:
        _own_seeds[device] = root
    for each in list(_generators) if device is None else [device]:
        generator_for(each).manual_seed(_stream_seed(each))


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


@contextlib.contextmanager
def rewound() -> Iterator[None]:
    """Put every stream back where it was, after the block."""
    states = {device: generator.get_state() for device, generator in list(_generators.items())}
    try:
        yield
    finally:
        for device, generator in list(_generators.items()):
            if device in states:
                generator.set_state(states[device])
            else:
                generator.manual_seed(_stream_seed(device))


def _stream_seed(device: Device) -> int:
    stream = _own_seeds.get(device) or _branch(_root, KIND_CODES[device.kind], device.id % 2**32)
    return int(stream.generate_state(1)[0])


def _branch(root: np.random.SeedSequence, *path: int) -> np.random.SeedSequence:
    return np.random.SeedSequence(root.entropy, spawn_key=(*root.spawn_key, *path))
