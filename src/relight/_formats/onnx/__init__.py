"""ONNX."""

from typing import Any


def __getattr__(name: str) -> Any:
    """Pickles of release 8e0910d name `sonnx.load` and `sonnx.save` by this module. They need the extra `onnx`."""
    if name not in ("load_model", "save_model"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import relight._formats.onnx.models as models

    return getattr(models, name)
