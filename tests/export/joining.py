"""Many rows of the operator table as one model, since each conversion has a fixed cost of seconds."""

import mxnet as mx
from relight._export.model import Model
from tests.operators import running


def usual_dtype(case):
    return "float32" if "float32" in case.dtypes or "float64" in case.dtypes else case.dtypes[0]


def joined(cases):
    """Return one model for cases that share a shape mode, and its inputs. Its layers are `case0_...` and so on."""
    heads, arrays = [], {}
    with mx.np_shape(cases[0].np_shape):
        for number, case in enumerate(cases):
            dtype = usual_dtype(case)
            given = {f"in{number}_{at}": array for at, array in enumerate(running.arrays_for(case, dtype))}
            with mx.name.Prefix(f"case{number}_"):
                heads.append(running.call(mx.sym, case, dtype, list(map(mx.sym.var, given))))
            arrays |= given
    model = Model(mx.sym.Group(heads).handle, {}, cases[0].np_shape)
    return model, {name: arrays[name].handle for name in model.inputs}
