"""Building small ONNX models, and running them in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

from relight._formats.onnx.models import code_of, make_model, to_proto
from singa import sonnx

node = onnx.helper.make_node


def floats(*shape):
    return np.random.uniform(-1, 1, shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def model_of(nodes, inputs, opset=11, stored=None, outputs=("y",)):
    """Return a model. `inputs` and `stored` map names to arrays, and the outputs' types are inferred."""
    ports = [onnx.helper.make_tensor_value_info(name, code_of(x.dtype), x.shape) for name, x in inputs.items()]
    weights = [to_proto(values, name) for name, values in (stored or {}).items()]
    graph = onnx.helper.make_graph(nodes, "test", ports, [onnx.ValueInfoProto(name=name) for name in outputs], weights)
    model = onnx.shape_inference.infer_shapes(make_model(graph, opset, "test"))
    for output in model.graph.output:
        output.type.tensor_type.elem_type = output.type.tensor_type.elem_type or onnx.TensorProto.FLOAT
        output.type.tensor_type.shape.SetInParent()
    return model


def in_runtime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return session.run(None, {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)})


def assert_same(found, expected, rtol=1e-4, atol=1e-5):
    for got, want in zip(found, expected, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        np.testing.assert_allclose(got, want, rtol=rtol, atol=atol)


def assert_exports(inputs, outputs, **tolerances):
    """Export, and compare the outputs with those of ONNX Runtime and of the imported model."""
    model = sonnx.to_onnx(inputs, outputs)
    onnx.checker.check_model(model, full_check=True)
    arrays, expected = ([each.data._values() for each in side] for side in (inputs, outputs))
    assert_same(in_runtime(model, arrays), expected, **tolerances)
    assert_same(sonnx.prepare(model).run(arrays), expected, **tolerances)
    return model
