"""Locks that a fork cannot break."""

import os
import threading


def fork_safe_lock() -> "threading.RLock":
    """Return a re-entrant lock for the life of the process.

    A fork waits for it, so that no child inherits it from a thread that the child does not have. Forks take the newest
    first, which is the order in which threads do, since a module is imported after those that it calls.
    """
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock
