"""The exception of jobs."""

from relight._core.types.errors import MXNetError


class JobError(MXNetError):
    """A job of several processes that cannot start or go on."""
