"""Locks that a fork cannot break."""

import threading
import weakref
from typing import Any

from relight._core.system import host

_locks: "set[weakref.ref[Any]]" = set()
#: What the thread that is forking holds. No other can be forking meanwhile, since it would need the same locks.
_held: list[Any] = []


def fork_safe_lock() -> "threading.RLock":
    """Return a re-entrant lock that a fork waits for, so that no child inherits it from a thread that it lacks."""
    return hold_at_forks(threading.RLock())


def hold_at_forks(lock: Any) -> Any:
    """Make forks wait for a lock, which may be another library's, for as long as it lives. Return it."""
    _locks.add(weakref.ref(lock, _locks.discard))
    return lock


def _take_all() -> None:
    """Threads take these locks in any order. So while this waits for one, it holds no other."""
    awaited: Any = write_lock
    while awaited is not None:
        awaited.acquire()
        held, others = [awaited], [each() for each in _locks.copy()]
        awaited = None
        for lock in others:
            if lock is None or lock is held[0]:
                continue
            if not lock.acquire(blocking=False):
                awaited = lock
                for each in held:
                    each.release()
                break
            held.append(lock)
    _held.extend(held)


def _release_all() -> None:
    held = _held.copy()
    _held.clear()
    for lock in held:
        lock.release()


host.at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)

#: Held while an array is changed in place, so that threads which update one array lose no update.
write_lock = fork_safe_lock()
