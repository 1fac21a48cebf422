"""Files, and other ways in and out of `mx.np`."""

from mxnet.context import Context


def get_cuda_compute_capability(ctx: Context) -> int:
    """Return a GPU's compute capability, such as 90 for 9.0."""
    raise ValueError(f"{ctx} is not a GPU.")
