"""Small ONNX models from text."""

import numpy as np
import onnx.parser
from onnx import numpy_helper


def parsed(text, opset=18, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}, "own": 1]> g {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(each), name) for name, each in weights.items())
    return model


def encoder_layer(width=16, heads=2):
    """Return a layer as PyTorch writes it in opset 11: with its shapes computed, and its layer norm spelled out."""
    projections = " ".join(
        f"{n}0 = MatMul(x, w{n})  {n}1 = Add(b{n}, {n}0)  {n}2 = Reshape({n}1, split) "
        f"{n} = Transpose<perm={order}>({n}2)"
        for n, order in {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}.items()
    )
    text = f"""(int64[batch, length] ids, int64[batch, length] mask) => (float[batch, length, {width}] y) {{
        x = Gather(table, ids)
        shape = Shape(x)  rows = Gather(shape, zero)  columns = Gather(shape, one)
        first = Unsqueeze<axes=[0]>(rows)  second = Unsqueeze<axes=[0]>(columns)
        split = Concat<axis=0>(first, second, heads)  whole = Concat<axis=0>(first, second, rest)
        m0 = Unsqueeze<axes=[1, 2]>(mask)  m1 = Cast<to=1>(m0)  m2 = Sub(unit, m1)  bias = Mul(m2, shut)
        {projections}
        s0 = MatMul(q, k)  s1 = Div(s0, two)  s2 = Add(s1, bias)  p = Softmax<axis=3>(s2)
        c0 = MatMul(p, v)  c1 = Transpose<perm=[0, 2, 1, 3]>(c0)  c2 = Reshape(c1, whole)  h = Add(c2, x)
        mean = ReduceMean<axes=[-1]>(h)  d = Sub(h, mean)  dd = Pow(d, two)  var = ReduceMean<axes=[-1]>(dd)
        v1e = Add(var, eps)  std = Sqrt(v1e)  n0 = Div(d, std)  n1 = Mul(n0, gamma)  y = Add(n1, beta)
    }}"""
    shapes = {"table": (50, width), "gamma": (width,), "beta": (width,)}
    shapes |= {f"w{n}": (width, width) for n in "qkv"} | {f"b{n}": (width,) for n in "qkv"}
    weights = {name: np.random.uniform(-0.5, 0.5, shape).astype(np.float32) for name, shape in shapes.items()}
    numbers = {name: np.float32(value) for name, value in {"unit": 1, "two": 2, "eps": 1e-5, "shut": -1e4}.items()}
    return parsed(text, 11, zero=0, one=1, heads=[heads, -1], rest=[-1], **numbers, **weights)


def tokens(batch, length):
    mask = np.ones((batch, length), np.int64)
    mask[-1, -2:] = 0
    return [np.random.randint(0, 50, (batch, length)), mask]
