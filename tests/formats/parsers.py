"""Each parser as a function of bytes, with valid files to start from. `tools/fuzz.py` and `test_parsers.py` run them.

A parser may return, or raise what `Parser.refusal` names. Anything else is a fault.
"""

import bz2
import gzip
import io
import json
import lzma
import pickle
import struct
import tarfile
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

import mxnet as mx
from mxnet import gluon, nd, recordio
from mxnet.contrib.text._files import read_vectors
from relight._apps.tools import loading
from relight._core.ops.attributes import to_text
from relight._core.state.modes import Mode
from relight._core.types.specs import Facts
from relight._formats.data import delimited, images, records, tables
from relight._formats.mxnet import symbols
from relight._formats.mxnet.arrays import write_arrays
from relight._formats.onnx.importing import import_onnx
from relight._formats.singa import snapshots as singa_snapshots
from relight._formats.singa import states
from relight._graph.inference import infer
from tests.onnx_import.helpers import parsed
from tests.operators.table import families


class Parser(NamedTuple):
    #: Takes the bytes, and the path of a file that it may put them in.
    parse: Callable[[bytes, Path], object]
    seeds: Callable[[], Iterable[bytes]]
    refusal: type | tuple = mx.MXNetError


PARSERS = {}


def parser(seeds, **settings):
    def register(parse):
        PARSERS[parse.__name__] = Parser(parse, seeds, **settings)
        return parse

    return register


def written(write, *arguments):
    file = io.BytesIO()
    write(file, *arguments)
    return file.getvalue()


def stored(data, path):
    path.unlink(missing_ok=True)  # Some file systems flush a file that is emptied and written again.
    path.write_bytes(data)
    return path


def texts(*samples):
    return lambda: [*(text.encode() for text in samples), samples[0].encode("utf-16")]


def array_files():
    dense = nd.array([[0, 1], [2, 0], [0, 0]])
    sparse = dense.tostype("csr"), dense.tostype("row_sparse"), nd.sparse.zeros("csr", (2, 2))
    yield written(write_arrays, [each.handle for each in sparse], ["a", "b", "é"], False)
    yield written(write_arrays, [dense.astype(dtype).handle for dtype in ("float16", "bool", "int64")], [], True)
    yield struct.pack("<3Q2I3i2fQ", 0x112, 0, 1, 1, 2, 2, 0, 0, 1, 2, 0)  # Version 0.


@parser(array_files)
def arrays(data, path):
    loaded = nd.load_frombuffer(data)
    for array in loaded.values() if isinstance(loaded, dict) else loaded:
        if array.stype == "default":
            assert array.size <= len(data) or data.startswith(b"PK")
        elif max(array.shape) < 50 and array.size < 10_000:
            array.tostype("default")  # Its indices are followed.


def zip_of(members):
    def write(file):
        with zipfile.ZipFile(file, "w") as archive:
            for name, contents in members.items():
                archive.writestr(zipfile.ZipInfo(name), contents, zipfile.ZIP_DEFLATED)

    return written(write)


def members_of(data):
    """Read names and contents between marks, since a mutated archive seldom gets past its checksums."""
    parts = data.split(b"|~|")
    return {name.decode("latin-1"): contents for name, contents in zip(parts[::2], parts[1::2], strict=False)}


def marked(members):
    return b"|~|".join(part for name, contents in members.items() for part in (name.encode(), contents))


def zipped_array_files():
    dense = {"arg:w": np.ones((2, 1), "f4"), "b": np.array(True), "i": np.arange(3, dtype=">i4")}
    rows = {"r/data": np.ones((1, 2), "f2"), "r/indices": [1], "r/shape": [3, 2], "r/format": "row_sparse"}
    csr = {"c/data": [1.0, 2], "c/indices": [1, 0], "c/indptr": [0, 2], "c/shape": [1, 2], "c/format": "csr"}
    files = [{f"{name}.npy": written(np.save, values) for name, values in each.items()} for each in (dense, rows, csr)]
    return [zip_of(files[0]), *map(marked, files)]


@parser(zipped_array_files)
def zipped_arrays(data, path):
    arrays(data if data.startswith(b"PK") else zip_of(members_of(data)), path)


def tar_of(members, **settings):
    def write(file):
        with tarfile.open(fileobj=file, mode="w", **settings) as archive:
            for name, contents in members.items():
                member = tarfile.TarInfo(name)
                if isinstance(contents, str):
                    member.type, member.linkname, contents = tarfile.SYMTYPE, contents, b""
                member.size = len(contents)
                archive.addfile(member, io.BytesIO(contents))

    return written(write)


def with_tar_checksums(data):
    data = bytearray(data)
    for at in range(0, len(data) - 511, 512):
        if data[at + 257 : at + 262] == b"ustar":
            data[at + 148 : at + 156] = b"%06o\0 " % (256 + sum(data[at : at + 148] + data[at + 156 : at + 512]))
    return bytes(data)


def model_archives():
    graph = mx.sym.dot(mx.sym.var("data"), mx.sym.var("w"), name="y").tojson().encode()
    model = {"m-symbol.json": graph, "m-0001.params": written(write_arrays, [nd.ones(2).handle], ["arg:w"], False)}
    served = {
        "MAR-INF/MANIFEST.json": b'{"model": {"modelName": "m", "parametersFile": "m-0001.params"}}',
        "signature.json": b'{"inputs": [{"data_name": "data", "data_shape": [0, 2]}]}',
        "synset.txt": b"a\nb",
    }
    nested = tar_of({"model_algo-1": zip_of(model)})[:2560]
    yield from (gzip.compress(nested, mtime=0), zip_of(model | served), marked(model | served))
    yield tar_of({"é/m-symbol.json": graph, "é/m.params": "../w", "w": model["m-0001.params"]})[:7168]
    yield tar_of({"d" * 101 + "/symbol.json": graph}, format=tarfile.GNU_FORMAT)[:3072]
    yield from (nested, bz2.compress(nested), lzma.compress(nested))
    yield marked(model | {"m-shapes.json": b'[{"name": "data", "shape": [1, 2]}]', "n-symbol.json": graph})
    yield marked(model | {"hyperparams.json": b'{"image_shape": "3,4,4"}'})


@parser(model_archives)
def model_archive(data, path):
    loading.load_any(stored(zip_of(members_of(data)) if b"|~|" in data else with_tar_checksums(data), path))


def graphs():
    x = mx.sym.var("x", shape=(2, 1, 4, 4), lr_mult=2)
    layers = mx.sym.BatchNorm(mx.sym.Convolution(x, kernel=(3, 3), num_filter=2)).split(2)[1]
    loop = mx.sym.contrib.foreach(lambda row, total: (row, total + row), x, mx.sym.var("total"))[0]
    branch = mx.sym.contrib.cond(x.sum() > 0, lambda: x * 2, lambda: -x)
    repeat = mx.sym.contrib.while_loop(lambda y: y.sum() < 9, lambda y: ([y], [y + 1]), [x], 3)[1][0]
    yield from (each.tojson().encode() for each in (layers, loop, branch, repeat))
    for case in {case.op: case for family in families().values() for case in family.CASES}.values():
        shapes = [values.shape for values in case.values(case.dtypes[0])]
        nodes = [
            {"op": "null", "name": f"x{at}", "attrs": {"__shape__": str(shape)}} for at, shape in enumerate(shapes)
        ]
        attrs = {name: to_text(value) for name, value in case.attributes(case.dtypes[0]).items()}
        nodes.append({"op": case.op, "name": "y", "attrs": attrs, "inputs": [[at, 0] for at in range(len(shapes))]})
        yield json.dumps({"nodes": nodes, "heads": [[len(shapes), 0]]}, separators=(",", ":")).encode()


@parser(graphs)
def symbol(data, path):
    symbols.survey(data)
    loaded = mx.sym.load(stored(data, path))
    loaded.infer_shape_partial()
    loaded.infer_type_partial()
    loaded.tojson()


def exported_by_2(operator, attrs, count):
    """Return the JSON of one node as MXNet 2.0 stamps it. `attrs` is like `axis=1 keepdims=0`."""
    nodes = [{"op": "null", "name": f"x{at}", "inputs": []} for at in range(count)]
    attrs, inputs = dict(each.split("=") for each in attrs.split()), [[at, 0, 0] for at in range(count)]
    nodes.append({"op": operator, "name": "y", "attrs": attrs, "inputs": inputs})
    stamps = {"is_np_shape": ["int", 1], "mxnet_version": ["int", 20000]}
    return json.dumps({"nodes": nodes, "heads": [[count, 0, 0]], "attrs": stamps}, separators=(",", ":"))


def graphs_of_2():
    nodes = [
        ("GroupNorm", "num_groups=2 eps=1e-05", 3),
        ("masked_softmax", "axis=-1 normalize=1", 2),
        ("_npi_full", "shape=[2] double_value=2.5 int_value=0 value_type=2", 0),
        ("_npi_repeats", "axis=0 repeats=[2]", 1),
        ("_npi_tri", "N=2 M=3 k=0", 0),
        ("_npi_triu", "k=1", 1),
        ("_npi_logical_or", "", 2),
        ("Activation", "act_type=mish", 1),
        ("Pooling", "kernel=[1,1] output_size=None", 1),
    ]
    return [exported_by_2(*each).encode() for each in nodes]


@parser(graphs_of_2)
def symbol_of_2(data, path):
    symbol(data, path)


def state_files():
    optimizer = mx.optimizer.Adam(lr_scheduler=mx.lr_scheduler.MultiFactorScheduler([2, 4], base_lr=0.001))
    updater = mx.optimizer.get_updater(optimizer)
    updater(0, nd.ones(2), nd.ones(2))
    yield updater.get_states(dump_optimizer=True)
    plain = {"w": (nd.ones(1).tostype("row_sparse"), None, np.float32(2), np.ones(2))}
    yield from (pickle.dumps(plain, protocol) for protocol in (0, 2, 4))


@parser(state_files)
def optimizer_states(data, path):
    weight = gluon.Parameter("weight", shape=(2,))
    weight.initialize("zeros")
    gluon.Trainer([weight], "sgd", kvstore=None).load_states(stored(data, path))


def record_files():
    labelled = recordio.pack((0, [1, 2], 3, 4), b"pixels"), recordio.pack((0, 1, 3, 4), records.framed(b"") * 2)
    yield b"".join(map(records.framed, labelled))


@parser(record_files)
def record_file(data, path):
    file = records.RecordFile(stored(data, path))
    for start in len(data) // 2, 0:
        for offset in file.offsets(start, len(data)):
            record = file.record(offset)
            assert len(record) < len(data)
            recordio.unpack(record)


def zipped(description, member):
    """Return a sound archive around any contents, which mutating a whole one would seldom give."""
    return zip_of({"tensor_dict.npz": zip_of({"w.npy": member}), "states_attr.json": description})


def singa_archives():
    parts = b'{"w": {"state_type": 0, "shape": [2, 1], "dtype": 0}}', written(np.save, np.ones((2, 1), "f4"))
    yield from (b"\n".join(parts), zipped(*parts))
    yield written(states.write_states, {"w": np.ones(2, "f2")}, {"n": np.ones(1, "i4")})


@parser(singa_archives)
def singa_archive(data, path):
    states.read_states(io.BytesIO(data if data.startswith(b"PK") else zipped(*data.partition(b"\n")[::2])))


def snapshots():
    yield written(singa_snapshots.write_snapshot, {"w": np.ones((2, 3), "f4"), "n": np.array([300, -1], "i4")})
    yield written(singa_snapshots.write_snapshot, {"h": np.ones((1, 2, 2), "f2")})


@parser(snapshots)
def singa_snapshot(data, path):
    assert sum(each.size for each in singa_snapshots.read_snapshot(io.BytesIO(data)).values()) <= len(data)


@parser(texts("0\t0\r\n# note\n1\t24", "\ufeffa b\t12\n"))
def record_index(data, path):
    for key_type in str, int:
        assert all(offset >= 0 for _, offset in records.read_index(stored(data, path), key_type))


@parser(texts("a,b\r\n1,2e1\r\n-3,4.0 # note", 'sep=;\n1,5;"2"\n;7;', "1\t2\n\n3\t4", '1 2.5\n"3" 4'))
def csv(data, path):
    for dtype in np.float32, np.int32:
        assert all(rows.shape[1:] == (2,) for rows in delimited.csv_rows(stored(data, path), 2, np.dtype(dtype)))


@parser(texts("+1 0:0.5 2:2\r\n-1\n", "1:2 qid:7 2:1 0:3 # note"))
def libsvm(data, path):
    for rows in tables.libsvm_rows(tables.libsvm_blocks(stored(data, path)), 3):
        for row in (rows[at : at + 1] for at in range(len(rows))):
            assert row.columns.tolist() == sorted(set(row.columns.tolist()) & {0, 1, 2})
            assert len(row.values) == len(row.columns)


@parser(texts("0\t1.0\ta b.jpg\r\n1\t2\t3\té.PNG", '0 1 a b.jpg\n1,2,"c,d.png"'))
def image_list(data, path):
    for width in 1, None:
        assert all(entry.labels for entry in tables.image_list(stored(data, path), width))


def image_files():
    for extension in ".jpg .png .gif .bmp .webp .tiff .jp2 .avif".split():
        if cv2.haveImageWriter(extension):
            yield cv2.imencode(extension, np.zeros((40, 50, 3), np.uint8))[1].tobytes()


@parser(image_files)
def image_header(data, path):
    images.check_size(data)


def mnist_files():
    images = struct.pack(">4I", 0x803, 2, 2, 1) + bytes(4)
    return images, gzip.compress(images, mtime=0)


@parser(mnist_files)
def mnist(data, path):
    assert tables.idx_array(stored(data, path), 3).ndim == 3


def network():
    net = gluon.nn.HybridSequential(prefix="net_")
    net.add(gluon.nn.Activation("relu", prefix="relu_"))
    net.hybridize()
    net(nd.ones(1))
    return net


@parser(lambda: [json.dumps(gluon.block._structure.describe(network())).encode()])
def block_structure(data, path):
    stored(data, path.with_name("net-model.json"))
    stored(written(write_arrays, [], [], False), path.with_name("net-model.params"))
    network().load(path.with_name("net"))


@parser(texts("2 2\nthe 0.5 1\né -1 2e1\n"), refusal=(ValueError, AssertionError))  # As in MXNet.
def word_vectors(data, path):
    read_vectors(str(stored(data, path)), " ", "utf8")


def onnx_files():
    numbers = {"zero": [0], "rest": [-1], "two": np.float32(2), "yes": True, "most": 2}
    weights = {"w": np.ones((2, 2, 3, 3), np.float32), "v": np.ones(2, np.float32)}
    own = '<domain: "own", opset_import: ["": 18]> F (x) => (y) { y = MeanVarianceNormalization(x) }'
    for nodes in [
        "a = Conv<pads=[1,1,1,1]>(x, w)  b = BatchNormalization(a, v, v, v, v)  y = MaxPool<kernel_shape=[2,2]>(b)",
        "s = Shape(x)  n = Gather(s, zero)  t = Concat<axis=0>(n, rest)  f = Reshape(x, t)  y = Pow(f, two)",
        "y = Loop(most, yes, x) <body = b (int64 i, bool go, float[] h) => (bool go, float[] k) { k = own.F(h) }>",
        'c = Constant<value_floats=[1.0,1.0,2.0,2.0]>()  r = Resize<mode="cubic">(x, , c)  y = Cast<to=1>(r)',
    ]:
        model = parsed(f"(float[n,2,4,4] x) => (float[?] y) {{ {nodes} }} {own}", **numbers, **weights)
        yield model.SerializeToString()


@parser(onnx_files)
def onnx_model(data, path):
    graph = import_onnx(io.BytesIO(data)).graph
    given = {node: Facts((1, 2, 4, 4)) for node in graph.variables if node.name == "x"}
    infer(symbols.graph_from_json(symbols.graph_to_json(graph, True), True), {}, Mode())
    infer(graph, given, Mode())
