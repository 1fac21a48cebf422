"""Seeing the ATen calls that a kernel makes."""

from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode


class AtenWatcher(TorchDispatchMode):
    """Within a `with` block, is told of each of this thread's ATen calls after it has run."""

    def saw(self, function: Any, arguments: dict[str, Any], result: Any) -> None:
        """Look at a call. The arguments go by their names in its schema, and some that have defaults are absent."""
        raise NotImplementedError

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first call imports PyTorch's compiler, which takes seconds.

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        names = [parameter.name for parameter in function._schema.arguments]
        self.saw(function, dict(zip(names, args, strict=False)) | (kwargs or {}), result)
        return result
