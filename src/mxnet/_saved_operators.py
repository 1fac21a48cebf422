"""Custom operators that MXNet itself registered, and that therefore appear in the graphs it saved."""

from typing import Any

from mxnet.numpy._calls import apply
from mxnet.operator import CustomOp, CustomOpProp, register
from relight._core import registry


class _Unravel(CustomOp):
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape

    def forward(self, is_train: bool, req: list[str], in_data: list[Any], out_data: list[Any], aux: list[Any]) -> None:
        self.assign(out_data[0], req[0], apply("_unravel_index", in_data[0].as_np_ndarray(), shape=self.shape))


@register("unravel_index_fallback")
class _SavedUnravel(CustomOpProp):
    """What `np.unravel_index` became."""

    def __init__(self, shape: str) -> None:
        self.shape = registry.get("_unravel_index").attributes["shape"].parse(shape)

    def infer_shape(self, in_shape: list[Any]) -> tuple[Any, ...]:
        return in_shape, [(len(self.shape), *in_shape[0])], []

    def create_operator(self, ctx: Any, in_shapes: list[list[int]], in_dtypes: list[int]) -> CustomOp:
        return _Unravel(self.shape)


class _LeaveUnset(CustomOp):
    def forward(self, is_train: bool, req: list[str], in_data: list[Any], out_data: list[Any], aux: list[Any]) -> None:
        self.assign(out_data[0], req[0], 0)

    def backward(self, req: list[str], in_grad: list[Any], **unused: Any) -> None:  # type: ignore[override]
        self.assign(in_grad[0], req[0], 0)


@register("empty_like_fallback")
class _SavedEmptyLike(CustomOpProp):
    """What `np.empty_like` became. MXNet saved only the defaults of all settings but `dtype`."""

    def __init__(self, dtype: str, **defaults: str) -> None:
        self.dtype = None if dtype == "None" else dtype

    def infer_type(self, in_type: list[Any]) -> tuple[Any, ...]:
        return in_type, [self.dtype or in_type[0]], []

    def create_operator(self, ctx: Any, in_shapes: list[list[int]], in_dtypes: list[int]) -> CustomOp:
        return _LeaveUnset()
