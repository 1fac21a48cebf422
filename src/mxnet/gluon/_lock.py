"""The lock under which blocks are traced and deferred parameters are initialised."""

import os
import threading

# One lock serves all blocks: they share parameters and children, so locks of their own could deadlock.
first_call = threading.RLock()

if hasattr(os, "register_at_fork"):  # A worker must not inherit the lock from a thread that it does not have.
    os.register_at_fork(
        before=first_call.acquire, after_in_parent=first_call.release, after_in_child=first_call.release
    )
