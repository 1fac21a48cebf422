"""The lock under which blocks are traced and deferred parameters are initialised."""

from relight._engine import fork_safe_lock

# One lock serves all blocks: they share parameters and children, so locks of their own could deadlock.
first_call = fork_safe_lock()
