"""What a plain kernel needs to know when it is traced for export."""

from torch._subclasses import FakeTensor


def has_values(tensor: object) -> bool:
    """Whether Python can read a tensor's values, which PyTorch's tracer does not compute.

    Without them a kernel skips its checks of values, and its shortcuts that values decide.
    """
    return not isinstance(tensor, FakeTensor)
