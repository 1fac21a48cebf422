"""Loggers that write in MXNet's style."""

import logging
import warnings
from logging import CRITICAL, DEBUG, ERROR, INFO, NOTSET, WARNING

__all__ = ["CRITICAL", "DEBUG", "ERROR", "INFO", "NOTSET", "WARNING", "getLogger", "get_logger"]

_RED, _GREEN, _BLUE = 31, 32, 34
_ready: set[str] = set()


class _Formatter(logging.Formatter):
    """Puts the level's initial, the time and the caller's place before each message, in the level's colour."""

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        colour = _RED if record.levelno >= WARNING else _GREEN if record.levelno >= INFO else _BLUE
        place = f"{record.process} {record.pathname}:{record.funcName}:{record.lineno}"
        moment = self.formatTime(record, "%m%d %H:%M:%S")
        return f"\x1b[{colour}m{record.levelname[0]}{moment} {place}]\x1b[0m {record.message}"


def get_logger(
    name: str | None = None, filename: str | None = None, filemode: str | None = None, level: int = WARNING
) -> logging.Logger:
    """Return a logger. The first request for a name sets its level, and sends it to `filename` or to stderr."""
    logger = logging.getLogger(name)
    if name is not None and name not in _ready:
        handler = logging.FileHandler(filename, filemode or "a") if filename else logging.StreamHandler()
        handler.setFormatter(None if filename else _Formatter())
        logger.addHandler(handler)
        logger.setLevel(level)
        _ready.add(name)
    return logger


def getLogger(  # noqa: N802
    name: str | None = None, filename: str | None = None, filemode: str | None = None, level: int = WARNING
) -> logging.Logger:
    """The older name of `get_logger`."""
    warnings.warn("getLogger is now called get_logger.", DeprecationWarning, stacklevel=2)
    return get_logger(name, filename, filemode, level)
