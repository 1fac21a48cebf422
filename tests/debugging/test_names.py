"""Names come from files that anyone may have written, so they must stay text wherever they are shown."""

import json
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

import mxnet as mx

#: Each name, and how it must look.
NAMES = {
    "<<b>bold</b>>": "<<b>bold</b>>",
    'x" URL="page': 'x" URL="page',
    "scope:port:n": "scope:port:n",
    "\\N &lt; \\": "\\N &lt; \\",
    "\x1b[2J\nline\u202e": "\\x1b[2J\\nline\\u202e",
    "größe": "größe",
}
needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


def chain():
    first, *others = NAMES
    symbol = mx.sym.var(first)
    for name in others:
        symbol = mx.sym.softmax(symbol, name=name)
    return symbol


def texts_in(svg):
    """Return the lines of text in a drawing, which must have no links."""
    root = ElementTree.fromstring(svg)
    assert not root.findall(".//{*}a")
    return [each.text for each in root.findall(".//{*}text")]


@needs_graphviz
def test_plot_network():
    source = mx.viz.plot_network(chain()).source
    svg = subprocess.run(["dot", "-Tsvg"], input=source.encode(), capture_output=True, check=True).stdout
    assert sorted(texts_in(svg)) == sorted(NAMES.values())


def test_print_summary(capsys):
    mx.viz.print_summary(chain())
    lines = capsys.readouterr().out.split("\n")
    assert all(line.isprintable() for line in lines)
    assert all(any(line.startswith(shown) for line in lines) for shown in NAMES.values())


def test_profiler(tmp_path):
    executor = chain().simple_bind(mx.cpu(), **{next(iter(NAMES)): (2,)})
    mx.profiler.set_config(filename=str(tmp_path / "trace.json"), continuous_dump=False)
    mx.profiler.set_state("run")
    executor.forward()
    task = mx.profiler.Domain("\x1b[2J").new_task("\x1b[2J")
    task.start()
    task.stop()
    mx.profiler.dump()
    mx.profiler.set_config()
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["args"]["node"] for event in events if event["name"] == "softmax"] == list(NAMES)[1:]
    assert "\x1b" not in mx.profiler.dumps(reset=True)
