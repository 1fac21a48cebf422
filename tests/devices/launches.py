"""Counting what the host does for a piece of work."""

import contextlib

from relight._core.system.aten_calls import AtenWatcher
from relight._debug.profiling import Timer


class AtenCalls(AtenWatcher):
    """Within a `with` block, lists the ATen calls, and apart from that those which are more than a view."""

    def __init__(self):
        super().__init__()
        self.all, self.working = [], []

    def saw(self, function, arguments, result):
        if function.namespace != "aten":
            return
        self.all.append(function.overloadpacket.__name__)
        self.working += [] if function.is_view or self.all[-1] == "_unsafe_view" else self.all[-1:]


@contextlib.contextmanager
def steps_of():
    """List the operators of the compiled graphs' steps that run in the block."""
    names, timer = [], Timer()
    timer.timed = lambda plan, *_: names.append(plan.call.op.name)
    timer.select(calls=False, steps=True)
    try:
        yield names
    finally:
        timer.select(calls=False, steps=False)
