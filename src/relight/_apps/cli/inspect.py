"""Describe a model: its layers with their shapes, parameters and FLOPs, its inputs and outputs, and whether it runs.

If neither the file nor --input gives an input's shape, one that fits is assumed. MODEL may also be weights
without a graph, from MXNet or SINGA, any other array file, or a RecordIO file.

examples:
  relight inspect resnet-50 --input data=1,3,224,224
  relight inspect resnet-50-symbol.json --plot resnet.svg
  relight inspect model.tar.gz
  relight inspect train.rec
"""

import argparse
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from relight._apps.cli import contents, models, output, plot
from relight._apps.cli.flops import flops_of
from relight._apps.cli.output import CommandError, amount, counted, say, shape_text
from relight._apps.tools.checkpoints import ArrayFile, Checkpoint, listed
from relight._core.types.dtypes import float32
from relight._core.types.errors import MXNetError
from relight._core.types.shapes import UNKNOWN, is_known
from relight._core.types.specs import Facts
from relight._graph.control import subgraphs_of
from relight._graph.expansion import settled_nodes
from relight._graph.graph import Entry, Node

_Facts = Mapping[Entry, Facts]


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""
    models.add_model_arguments(parser)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the graph: .svg, .png, .pdf, or .dot source")
    parser.add_argument("--arrays", action="store_true", help="list the saved arrays and their ranges, not the layers")
    output.add_json_option(parser)


def run(args: argparse.Namespace) -> None:
    """Describe whatever the file is."""
    if contents.holds_records(args.model):
        _check_no_graph_is_needed(args, args.params, args.epoch is not None, args.layers)
        return contents.describe_records(args.model, args.json)
    if args.plot:
        plot.check_format(args.plot)
    with output.progress() as show:
        show("loading")
        model = models.load_any(args)
    if isinstance(model, ArrayFile):
        _check_no_graph_is_needed(args)
        return contents.describe_arrays(model, args.json)
    with output.progress() as show:
        given = models.given_inputs(model, args)
        show("inferring shapes")
        assumed = models.guess_inputs(model, given)
        facts = _typed(model, given | assumed)
        if args.plot:
            show("drawing")
            models.check_destination(args.plot, model)
            plot.draw(model, facts, args.plot)
    if args.arrays:
        if model.params is None:
            raise CommandError(f"{str(model.graph_file)!r} is only a graph, so it has no arrays.")
        return contents.describe_arrays(model.params, args.json)
    report = _report(model, facts, assumed)
    if args.json:
        return output.print_json(report)
    _print(report)
    if assumed:
        models.note_guess(model, given, assumed)
    elif unknown := models.unknown_inputs(model, given):
        output.note(f"to see all shapes, give that of each input, as in --input {unknown[0]}=SHAPE.")
    return None


def _check_no_graph_is_needed(args: argparse.Namespace, *other_options: object) -> None:
    if args.plot or args.input or any(other_options):
        raise CommandError(f"the options for a model need a graph, and {args.model!r} has none.")


def _typed(model: Checkpoint, given: Mapping[str, Facts]) -> _Facts:
    """Infer, taking the inputs whose dtypes nothing settles to be float32, as a run would."""
    facts = models.infer(model, given)
    found = {node.name: facts[Entry(node)] for node in model.graph.variables}
    if untyped := [name for name in model.inputs if found[name].dtype is None]:
        try:
            return model.infer({**given, **{name: found[name]._replace(dtype=float32) for name in untyped}})
        except MXNetError:
            pass
    return facts


def _report(model: Checkpoint, facts: _Facts, assumed: Mapping[str, Facts]) -> dict[str, Any]:
    graph = model.graph
    arithmetic = settled_nodes(graph)  # ONNX spells out its constants and its sums of sizes, which are no layers.

    def described(entry: Entry) -> dict[str, Any]:
        shape, dtype, _ = facts[entry]
        sizes = None if shape is None else [None if size is UNKNOWN else size for size in shape]
        return {"name": entry.name, "shape": sizes, "dtype": dtype and dtype.name}

    def size(weights: list[Node]) -> int | None:
        shapes = [facts[Entry(node)].shape for node in set(weights)]
        return sum(math.prod(shape or ()) for shape in shapes) if all(map(is_known, shapes)) else None

    def layer(node: Node) -> dict[str, Any]:
        assert node.call is not None
        reads = [entry.node for entry in node.inputs]
        return {
            "name": node.name,
            "operator": node.call.op.name.removeprefix("_onnx_").removeprefix("dynamic_"),
            "inputs": [each.name for each in reads if not (is_weight(each) or each in arithmetic)],
            "outputs": [described(entry) for entry in node.visible_outputs],
            "parameters": size([each for each in reads if is_weight(each)]),
            "flops": flops_of(node, facts),
        }

    def is_weight(node: Node) -> bool:
        return node.is_variable and model.roles[node.name] == "weight"

    layers = [layer(node) for node in graph.nodes if node.call and node not in arithmetic]
    flops = [each["flops"] for each in layers]
    inputs = {node.name: Entry(node) for node in graph.variables if not is_weight(node)}
    version, saved_variables = model.version, {node.name for node in model.saved_graph.variables}
    return {
        "graph": os.fspath(model.graph_file),
        "weights": model.params_file and os.fspath(model.params_file),
        "mxnet_version": version and f"{version // 10000}.{version // 100 % 100}.{version % 100}",
        "onnx_opset": model.onnx and model.onnx.opset,
        "np_shape": model.np_shape,
        "inputs": [
            described(inputs[name]) | {"role": model.roles[name], "assumed": name in assumed} for name in model.inputs
        ],
        "outputs": [
            described(output) | {"name": name} for output, name in zip(graph.outputs, model.output_names, strict=True)
        ],
        "layers": layers,
        "parameters": size([node for node in graph.variables if is_weight(node)]),
        "flops": None if None in flops else sum(flops),
        "has_control_flow": any(subgraphs_of(node) for node in graph.nodes),
        "unsupported": [
            {"layer": node.name, "operator": node.call and node.call.op.name, "reason": reason}
            for node, reason in model.unsupported.items()
        ],
        "missing_weights": model.missing,
        "unused_weights": [name for name in model.saved if name not in saved_variables],
        "cut_labels": model.cut_labels,
        "shapes_file": model.shapes_file and os.fspath(model.shapes_file),
    }


def _print(report: Mapping[str, Any]) -> None:
    def number(value: int | None, text: Any) -> str:
        return "?" if value is None else text(value) if value else ""

    rows, previous = [], None
    for layer in report["layers"]:
        shapes = listed([shape_text(each["shape"]) for each in layer["outputs"]], 2)
        reads = "" if layer["inputs"] == [previous] else listed(layer["inputs"], 2) or "(no input)"
        counts = number(layer["parameters"], "{:,}".format), number(layer["flops"], amount)
        rows.append([layer["name"], layer["operator"], shapes, *counts, reads])
        previous = layer["name"]
    output.table(["Layer", "Operator", "Output", "Parameters", "FLOPs", "Reads, if not the row above"], rows, "<<<>>")
    say()
    remarks = {"data": "", "label": "a label: not needed to predict", "state": "a state: zeros unless given"}
    ends = [("input", each, "assumed" if each["assumed"] else remarks[each["role"]]) for each in report["inputs"]]
    ends += [("output", each, "") for each in report["outputs"]]
    output.table([], [[k, each["name"], shape_text(each["shape"]), each["dtype"] or "?", r] for k, each, r in ends])
    say()
    output.table([], _summary(report))


def _summary(report: Mapping[str, Any]) -> list[tuple[str, str]]:
    parameters, flops, version = report["parameters"], report["flops"], report["mxnet_version"]
    writer = f"MXNet {version}" if version else "MXNet 0.8 or older, which did not record its version"
    opset = report["onnx_opset"]
    uncounted = ", not counting the bodies of loops and branches" if report["has_control_flow"] else ""
    lines = [
        ("Graph", report["graph"]),
        ("Weights", report["weights"] or "none found"),
        ("Format", f"ONNX, opset {opset}")
        if opset
        else ("Written by", writer + ", in NumPy shape mode" * report["np_shape"]),
        ("Layers", f"{len(report['layers']):,}"),
        ("Parameters", "?" if parameters is None else f"{parameters:,}"),
        ("FLOPs", "?" if flops is None else f"{amount(flops)} (a multiply-add counts as 2{uncounted})"),
    ]
    if report["shapes_file"]:
        lines.insert(2, ("Shapes", report["shapes_file"]))
    if labels := report["cut_labels"]:
        lines.append(("Cut off", f"the layers that need {listed(labels, 3)}"))
    if unused := report["unused_weights"]:
        lines.append(("Unused", f"{counted(len(unused), 'saved array')}: {listed(unused, 3)}"))
    layers: dict[str, list[str]] = {}
    for each in report["unsupported"]:
        layers.setdefault(each["reason"].splitlines()[0], []).append(each["layer"])
    faults = [f"no, because of {listed(names, 3)}: {reason}" for reason, names in layers.items()]
    if missing := report["missing_weights"]:
        faults.append(f"no: the weights lack {listed(missing, 3)}" if report["weights"] else "not without weights")
    return lines + [
        ("" if at else "Runs", fault) for at, fault in enumerate(faults or ["yes: no operator or weight is missing"])
    ]
