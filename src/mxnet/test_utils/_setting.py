"""The setting in which a test runs: its device, its environment, and what it may raise."""

import functools
import os
import platform
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import numpy as np

from mxnet.context import Context, current_context, num_gpus
from mxnet.io import DataIter
from mxnet.runtime import Features
from mxnet.util import getenv, setenv

__all__ = [
    "DummyIter",
    "assert_exception",
    "default_context",
    "default_dtype",
    "discard_stderr",
    "environment",
    "get_im2rec_path",
    "has_tvm_ops",
    "is_aarch64_run",
    "is_cd_run",
    "is_op_runnable",
    "list_gpus",
    "retry",
    "set_default_context",
]

_STDERR = 2


def get_im2rec_path(home_env: str = "MXNET_HOME") -> str:
    """Return the path of the script `im2rec.py`: MXNet's own, if that variable leads to one, and otherwise ours."""
    own = Path(__file__).parents[1]
    home = Path(os.environ.get(home_env, own))
    scripts = [folder / "tools" / "im2rec.py" for folder in (home, home / ".." / "..", own)]
    return str(next(script for script in scripts if script.is_file()))


def default_context() -> Context:
    """Return the context on which tests run, which is the current one."""
    return current_context()


def set_default_context(ctx: Context) -> None:
    """Make a context this thread's current one."""
    Context.default_ctx = ctx


def default_dtype() -> Any:
    """Return the dtype of test data, float32."""
    return np.float32


def list_gpus() -> range:
    """Return the numbers of the CUDA devices."""
    return range(num_gpus())


def has_tvm_ops() -> bool:
    """Return whether there are operators that TVM generated."""
    return Features().is_enabled("TVM_OP")


def is_op_runnable() -> bool:
    """Return whether every operator runs on the current context. Only TVM's would not, on old GPUs."""
    return not has_tvm_ops()


def is_aarch64_run() -> bool:
    """Return whether the processor is a 64-bit Arm."""
    return platform.machine() == "aarch64"


def is_cd_run() -> bool:
    """Return whether `CD_JOB` marks this run as part of a release."""
    return getenv("CD_JOB") == "1"


def assert_exception(f: Callable[..., Any], exception_type: Any, *args: Any, **kwargs: Any) -> None:
    """Assert that `f(*args, **kwargs)` raises an exception of the given type."""
    try:
        result = f(*args, **kwargs)
    except exception_type:
        return
    raise AssertionError(f"expected {exception_type}, but {getattr(f, '__name__', f)} returned {result!r:.200}.")


def retry(n: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that gives a random test `n` attempts to get past its assertions."""
    if n < 1:
        raise AssertionError(f"a test needs at least one attempt, not {n}.")

    def decorate(test: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(test)
        def attempts(*args: Any, **kwargs: Any) -> Any:
            for _ in range(n - 1):
                try:
                    return test(*args, **kwargs)
                except AssertionError:
                    continue
            return test(*args, **kwargs)

        return attempts

    return decorate


@contextmanager
def environment(*args: Any) -> Iterator[None]:
    """Set environment variables inside a `with` block. Pass a name and a value, or a dict; `None` unsets."""
    if len(args) != 2 and not (len(args) == 1 and isinstance(args[0], Mapping)):
        raise AssertionError(f"environment takes a name and a value, or one dict, not {args!r}.")
    with ExitStack() as undo:
        for name, value in [args] if len(args) == 2 else args[0].items():
            undo.callback(setenv, name, getenv(name))
            setenv(name, value)
        yield


@contextmanager
def discard_stderr() -> Iterator[None]:
    """Silence standard error inside a `with` block, for native code too."""
    sys.stderr.flush()
    with open(os.devnull, "w") as nowhere, redirect_stderr(nowhere), ExitStack() as undo:
        original = os.dup(_STDERR)
        undo.callback(os.close, original)
        undo.callback(os.dup2, original, _STDERR)
        os.dup2(nowhere.fileno(), _STDERR)
        yield


class DummyIter(DataIter):
    """Repeats another data iterator's first batch for ever, to time a model without its input pipeline."""

    def __init__(self, real_iter: Any) -> None:
        self.real_iter, self.the_batch = real_iter, next(real_iter)
        super().__init__(real_iter.batch_size)
        for name in "provide_data", "provide_label":
            setattr(self, name, getattr(real_iter, name))

    def reset(self) -> None:
        """Start again, which changes nothing."""

    def next(self) -> Any:
        """Return the batch."""
        return self.the_batch
