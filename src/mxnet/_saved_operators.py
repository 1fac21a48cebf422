"""Custom operators that MXNet itself registered, and that therefore appear in the graphs it saved."""

from typing import Any

from mxnet import numpy as np
from mxnet.numpy._calls import apply
from mxnet.operator import CustomOp, CustomOpProp, register
from relight._engine import broadcast_shapes, registry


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


class _Resize(CustomOp):
    def forward(self, is_train: bool, req: list[str], in_data: list[Any], out_data: list[Any], aux: list[Any]) -> None:
        self.assign(out_data[0], req[0], np.resize(in_data[0].as_np_ndarray(), out_data[0].shape))

    def backward(self, req: list[str], out_grad: list[Any], in_grad: list[Any], **unused: Any) -> None:  # type: ignore[override]
        if size := in_grad[0].size:
            laps = np.pad(np.ravel(out_grad[0].as_np_ndarray()), (0, -out_grad[0].size % size)).reshape(-1, size)
            self.assign(in_grad[0], req[0], laps.sum(axis=0).reshape(in_grad[0].shape))


@register("resize_fallback")
class _SavedResize(CustomOpProp):
    """What `np.resize` becomes."""

    def __init__(self, new_shape: str) -> None:
        super().__init__(need_top_grad=True)
        self.shape = registry.get("_np_reshape").attributes["newshape"].parse(new_shape)

    def list_arguments(self) -> list[str]:
        return ["a"]

    def infer_shape(self, in_shape: list[Any]) -> tuple[Any, ...]:
        return in_shape, [self.shape], []

    def create_operator(self, ctx: Any, in_shapes: list[list[int]], in_dtypes: list[int]) -> CustomOp:
        return _Resize()


class _DrawVectors(CustomOp):
    def __init__(self, size: tuple[int, ...]) -> None:
        self.size = size

    def forward(self, is_train: bool, req: list[str], in_data: list[Any], out_data: list[Any], aux: list[Any]) -> None:
        mean, cov = (each.as_np_ndarray() for each in in_data)
        self.assign(out_data[0], req[0], np.random.multivariate_normal(mean, cov, self.size).astype(mean.dtype))

    def backward(self, **unused: Any) -> None:  # type: ignore[override]
        raise NotImplementedError("multivariate_normal has no gradient in a graph that MXNet saved.")


@register("mvn_fallback")
class _SavedMultivariateNormal(CustomOpProp):
    """What `np.random.multivariate_normal` became."""

    def __init__(self, size: str = "None") -> None:
        super().__init__(need_top_grad=True)
        self.size = registry.get("_npi_normal").attributes["size"].parse(size) or ()

    def list_arguments(self) -> list[str]:
        return ["mean", "cov"]

    def infer_shape(self, in_shape: list[Any]) -> tuple[Any, ...]:
        return in_shape, [self.size + broadcast_shapes(tuple(in_shape[0]), tuple(in_shape[1][:-1]))], []

    def create_operator(self, ctx: Any, in_shapes: list[list[int]], in_dtypes: list[int]) -> CustomOp:
        return _DrawVectors(self.size)
