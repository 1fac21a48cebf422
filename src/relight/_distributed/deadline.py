"""A time limit on joining a job.

torch.distributed's store has time-outs, but then waits for its server to confirm them, which a vanished one never does.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from relight._distributed import settings
from relight._distributed.errors import JobError

_Result = TypeVar("_Result")
#: The time-outs inside come first, since their errors say more.
_GRACE_SECONDS = 10


def in_time(failure: str, join: Callable[[], _Result]) -> _Result:
    """Return what `join` does. If it fails or takes too long, raise an error that begins with `failure`."""
    limit = settings.timeout()
    outcome: Future[_Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(join())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="relight-join", daemon=True)
    thread.start()
    thread.join(limit.total_seconds() + _GRACE_SECONDS)
    try:
        if outcome.done():
            return outcome.result()
        cause = "No answer came."
    except JobError:
        raise
    except (RuntimeError, OSError) as error:
        cause = str(error).partition("\n")[0]
    raise JobError(f"{failure}; it waits for up to {settings.described(limit)}.\n  {cause}")
