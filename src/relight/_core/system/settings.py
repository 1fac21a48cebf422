"""Changing settings of PyTorch's, which belong to the whole process, only while Relight's own kernels run."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from relight._core.system.locks import fork_safe_lock


class Setting(NamedTuple):
    """The value that an attribute, such as one of `torch.backends`, is to have."""

    owner: Any
    name: str
    value: Any
    #: Another value that means the same, and so can stay.
    synonym: Any = None


_lock = fork_safe_lock()
#: How many blocks have settings applied, in all threads. The last to finish puts back what the first found.
_users = 0
_found: dict[tuple[Any, str], Any] = {}


class applied:  # noqa: N801 - It reads as a function, but a generator would cost more.
    """Applies some settings for the length of a `with` block. It can be used again, and by several threads."""

    def __init__(self, settings: Sequence[Setting]) -> None:
        self._settings = settings

    def __enter__(self) -> None:
        global _users
        with _lock:
            for owner, name, value, synonym in self._settings:
                present = getattr(owner, name)
                if present != value and present != synonym:
                    _found.setdefault((owner, name), present)
                    setattr(owner, name, value)
            _users += 1

    def __exit__(self, *exception: object) -> None:
        global _users
        with _lock:
            _users -= 1
            while _found and not _users:
                _put_back(*_found.popitem())


def within(scope: AbstractContextManager[Any], run: Callable[..., Any]) -> Callable[..., Any]:
    """Return a kernel that runs within a context manager which can be used again."""

    def kernel(*tensors: Any, **named: Any) -> Any:
        with scope:
            return run(*tensors, **named)

    return kernel


def _put_back(place: tuple[Any, str], value: Any) -> None:
    owner, name = place
    if name == "fp32_precision":  # What was read may have been inherited from a wider setting, and should go on being.
        setattr(owner, name, "none")
        if getattr(owner, name) == value:
            return
    setattr(owner, name, value)
