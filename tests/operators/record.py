"""Record what real MXNet 1.9.1 gives for the table. From the repository's root, with an interpreter that has it:

python -m tests.operators.record [FAMILY...]

The family `quantized` needs oneDNN, and is recorded only when it is named alone.
"""

import os
import sys
from pathlib import Path

os.environ["MXNET_MKLDNN_ENABLED"] = str(
    int(sys.argv[1:] == ["quantized"])
)  # Its oneDNN paths have faults of their own.
os.environ["MXNET_STORAGE_FALLBACK_LOG_VERBOSE"] = "0"

import numpy as np

import mxnet as mx
from tests.operators import running, table

FOLDER = Path(__file__).parent / "recorded"
# For each kind, the dtypes to try. MXNet lacks many kernels, and a float one can stand in for an integer one.
CANDIDATES = {
    "float": ["float64", "float32"],
    "signed": ["int64", "int32", "float64", "float32"],
    "unsigned": ["int64", "int32", "float64", "float32"],
    "bool": ["int64", "int32", "float64", "float32"],
}


def runnable(case, dtype):
    count = case.attrs.get("num_weights") or case.attrs.get("num_tensors")
    if not count:
        return running.eager_function(case, dtype)
    # MXNet cannot allocate the outputs of its multi-tensor updates.
    step, stride = getattr(mx.nd._internal if case.op[0] == "_" else mx.nd, case.op), len(case.inputs) // count
    return lambda *arrays: step(*arrays, out=[weight.copy() for weight in arrays[::stride][:count]], **case.attrs)


def first_that_runs(case, dtype, candidates, gradients):
    for candidate in candidates:
        try:
            arrays = running.arrays_for(case, candidate, case.values(dtype))
            function = runnable(case, candidate)
            result = running.on_the_tape(function, case, dtype, arrays, gradients)
            mx.nd.waitall()
            groups = {
                "output": enumerate(result.outputs),
                "input": enumerate(result.inputs),
                "grad": result.grads.items(),
            }
            return {f"{group} {at}": array.asnumpy() for group, pairs in groups.items() for at, array in pairs}
        except mx.MXNetError as error:
            reason = str(error).strip().splitlines()[-1]
    raise RuntimeError(f"MXNet cannot run {case}{' backwards' * gradients}: {reason}")


def record(case):
    found = {}
    for kind, dtype in {table.kind_of(dtype): dtype for dtype in case.dtypes}.items():
        values = first_that_runs(case, dtype, CANDIDATES[kind], gradients=False)
        if case.mxnet_gradient and running.wanted(case):
            # Gradients always come from floats: MXNet's integer ones round each factor.
            with_grads = first_that_runs(case, dtype, CANDIDATES["float"], gradients=True)
            values |= {key: v for key, v in with_grads.items() if kind == "float" or key.startswith("grad")}
        for at, given in enumerate(case.values(dtype)):
            if np.array_equal(values[f"input {at}"], given.astype(values[f"input {at}"].dtype), equal_nan=True):
                del values[f"input {at}"]
        found |= {f"{kind} {key}": value for key, value in values.items()}
    for dtype in set(case.dtypes) - {"bfloat16"}:
        try:
            given = {f"in{at}": each.dtype(dtype) for at, each in enumerate(case.inputs)}
            if types := running.symbol_of(case, dtype).infer_type(**given)[1]:
                found[f"{dtype} dtypes"] = np.array([running.name_of(each) for each in types])
        except mx.MXNetError:
            pass
    return found


def main(names):
    for name, family in table.families().items():
        if (name in names or not names) and (name == "quantized") == (names == ["quantized"]):
            stored = {}
            for case in family.CASES:
                if not (case.reference or case.random):
                    try:
                        with mx.np_shape(case.np_shape):
                            stored |= {f"{case}|{key}": value for key, value in record(case).items()}
                    except RuntimeError as error:
                        print(error, file=sys.stderr)  # The tests of this case will fail for want of a recording.
            save(FOLDER / f"{name}.npz", stored)


def save(path, stored):
    """Pack many small arrays into two, since each member of an archive costs more than its values."""
    rows = [
        f"{key}|{','.join(map(str, v.shape))}|{' '.join(v) if v.dtype.kind == 'U' else ''}" for key, v in stored.items()
    ]
    numbers = [v.astype(np.float64).ravel() for v in stored.values() if v.dtype.kind != "U"]
    np.savez_compressed(path, index="\n".join(rows).encode(), numbers=np.concatenate([[], *numbers]))


if __name__ == "__main__":
    main(sys.argv[1:])
