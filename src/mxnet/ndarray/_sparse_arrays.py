"""The classes of sparse arrays."""

from typing import Any, NoReturn

import numpy as np

from mxnet._arithmetic import SPELLINGS, Spelling
from mxnet.base import NotSupportedForSparseNDArray, numeric_types
from mxnet.ndarray import _indexing
from mxnet.ndarray._keys import position
from mxnet.ndarray.ndarray import _SPARSE_CLASSES, NDArray, _apply
from relight._engine import Array, dtypes, sparse_parts

#: Between equal shapes these take the place of the broadcasting operators, because they keep storage sparse.
ELEMENTWISE = {
    name: SPELLINGS[name]._replace(of_arrays=f"elemwise_{name[:3]}")
    for name in ("add", "subtract", "multiply", "divide")
}
# MXNet's `/` always broadcast, which is what keeps `csr / dense` sparse.
_OF_EQUAL_SHAPES = {SPELLINGS[name]: ELEMENTWISE[name] for name in ("add", "subtract", "multiply")}


class BaseSparseNDArray(NDArray):
    """What `CSRNDArray` and `RowSparseNDArray` have in common."""

    __slots__ = ()
    __module__ = "mxnet.ndarray.sparse"
    _aux_names: tuple[sparse_parts.Part, ...] = ()

    @property
    def data(self) -> NDArray:
        """A copy of the stored values."""
        return self._part("values")

    @property
    def indices(self) -> NDArray:
        """A copy of the stored values' columns (csr) or rows (row_sparse)."""
        return self._part("indices")

    def check_format(self, full_check: bool = True) -> None:
        """Raise if the array was made from invalid parts. Indices out of order count only in a `full_check`."""
        sparse_parts.check_format(self.handle, order=full_check)

    def reshape(self, *shape: Any, **kwargs: Any) -> NoReturn:
        """Refuse: a sparse array has no views."""
        raise NotSupportedForSparseNDArray(self.reshape)

    def __getitem__(self, key: Any) -> NDArray:
        if not _indexing.is_whole(key):
            raise ValueError(f"a {self.stype} array takes only the key [:], not {key!r:.100}. Use retain or take.")
        return self

    def __setitem__(self, key: Any, value: Any) -> None:
        target = self._for_writing()
        if not (_indexing.is_whole(key) or key is Ellipsis):
            raise ValueError(f"a {self.stype} array can be assigned only as a whole, with [:], not at {key!r:.100}.")
        if isinstance(value, NDArray) and value.shape == self.shape:
            value.copyto(self)
            return
        dense = NDArray(Array.empty(target.spec._replace(stype="default")))
        dense[:] = value
        # Initializers fill weights with a number, and an optimizer wants every row in place, even of zeros.
        fills_rows = self.stype == "row_sparse" and isinstance(value, numeric_types)
        (with_every_row(dense) if fills_rows else dense).copyto(self)

    def __repr__(self) -> str:
        return f"\n<{type(self).__name__} {'x'.join(map(str, self.shape))} @{self.context}>"

    def _combine(self, spelling: Spelling, other: Any, reflected: bool, out: NDArray | None = None) -> Any:
        if isinstance(other, NDArray) and other.shape == self.shape:
            spelling = _OF_EQUAL_SHAPES.get(spelling, spelling)
        return super()._combine(spelling, other, reflected, out)

    def _view(self, op_name: str, **attrs: Any) -> NDArray:
        return _apply(op_name, self, **attrs)

    def _sync_copyfrom(self, source_array: Any) -> None:
        self[:] = np.reshape(source_array, self.shape)

    def _part(self, name: sparse_parts.Part) -> NDArray:
        return NDArray(sparse_parts.part_of(self.handle, name))

    # Private names that libraries use. MXNet called the index arrays auxiliary data.

    @property
    def _num_aux(self) -> int:
        return len(self._aux_names)

    @property
    def _aux_types(self) -> list[Any]:
        return [np.int64] * self._num_aux

    def _aux_type(self, i: int) -> Any:
        return self._aux_types[i]

    def _aux_data(self, i: int) -> NDArray:
        return self._part(self._aux_names[i])

    def _data(self) -> NDArray:
        return self.data


class CSRNDArray(BaseSparseNDArray):
    """A matrix whose row `r` has `data[indptr[r]:indptr[r + 1]]`, in the columns that `indices` gives."""

    __slots__ = ()
    __module__ = "mxnet.ndarray.sparse"
    _aux_names = ("indptr", "indices")

    @property
    def indptr(self) -> NDArray:
        """A copy of where each row starts in `data` and `indices`, followed by their length."""
        return self._part("indptr")

    def asscipy(self) -> Any:
        """Return a copy as a `scipy.sparse.csr_matrix`."""
        import scipy.sparse  # type: ignore[import-untyped, unused-ignore]  # SciPy is optional.

        parts = self.data.asnumpy(), self.indices.asnumpy(), self.indptr.asnumpy()
        return scipy.sparse.csr_matrix(parts, shape=self.shape, dtype=self.dtype)

    def __getitem__(self, key: Any) -> NDArray:
        """Return a copy of a run of rows. One row is a matrix too."""
        if _indexing.is_whole(key):
            return self
        if isinstance(key, int | np.integer):
            row = position(int(key), len(self))
            key = slice(row, row + 1)
        if not isinstance(key, slice) or key.step not in (None, 1):
            raise ValueError(
                f"a csr matrix is indexed by one row or a run of rows, not {key!r:.100}. Use slice or take."
            )
        if rows := range(len(self))[key]:
            return _apply("slice", self, begin=rows.start, end=rows.stop)
        return NDArray(Array.zeros(self.handle.spec._replace(shape=(0, self.shape[1]))))


class RowSparseNDArray(BaseSparseNDArray):
    """An array of which only some slices along the first axis are stored: `data[i]` is slice `indices[i]`."""

    __slots__ = ()
    __module__ = "mxnet.ndarray.sparse"
    _aux_names = ("indices",)

    def retain(self, *args: Any, **kwargs: Any) -> NDArray:
        """Keep the rows at `indices`, and drop the others."""
        # MXNet's method forgot `self`, so programs that ran on it pass the array again.
        given = len(args) + len(kwargs.keys() & {"data", "indices"})
        return _apply("_sparse_retain", *([self] if given < 2 else []), *args, **kwargs)


def with_every_row(dense: NDArray) -> NDArray:
    """Return a row_sparse array that stores the rows of zeros too. It shares the dense array's memory."""
    rows = Array.from_numpy(np.arange(len(dense)), dtypes.int64, dense.handle.spec.device)
    return NDArray(sparse_parts.assemble(dense.shape, dense.handle, rows))


_SPARSE_CLASSES.update({"csr": CSRNDArray, "row_sparse": RowSparseNDArray})
