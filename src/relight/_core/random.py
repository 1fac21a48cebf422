"""Random state: one stream for each device, apart from PyTorch's global one."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch

from relight._core.devices import KIND_CODES, Device
from relight._core.locks import fork_safe_lock

_generators: dict[Device, torch.Generator] = {}
_root = np.random.SeedSequence()  # From the operating system, until the program sets a seed.
_lock = fork_safe_lock()


def generator_for(device: Device) -> torch.Generator:
    """Return the device's generator. It is the same object for the life of the process."""
    with _lock:
        if device not in _generators:
            _generators[device] = torch.Generator(device.to_torch()).manual_seed(_stream_seed(device))
        return _generators[device]


def seed(value: int | None, device: Device | None = None) -> None:
    """Seed one device, or give every device a different stream derived from `value`.

    `None` takes a fresh seed from the operating system.
    """
    global _root
    root = np.random.SeedSequence(None if value is None else value % 2**64)
    if device is not None:
        generator_for(device).manual_seed(int(root.generate_state(1)[0]))
        return
    _root = root
    for each, generator in list(_generators.items()):
        if not each.is_gpu or torch.cuda.is_initialized():  # A forked child must not touch its parent's CUDA.
            generator.manual_seed(_stream_seed(each))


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
    stream = np.random.SeedSequence(_root.entropy, spawn_key=(KIND_CODES[device.kind], device.id % 2**32))
    return int(stream.generate_state(1)[0])
