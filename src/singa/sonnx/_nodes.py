"""What a program sees of the nodes of an imported graph."""

from typing import Any

import onnx

from relight._engine.onnx import op_type_of


class OnnxNode:
    """A node's `name`, `op_type`, `attrs`, and the names of its `inputs` and `outputs`."""

    def __init__(self, node: onnx.NodeProto) -> None:
        self.name, self.op_type = str(node.name).replace(".", "_"), op_type_of(node)
        self.attrs = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        self.inputs, self.outputs = list(node.input), list(node.output)
        self._proto = node

    def getattr(self, key: str, default: Any = None) -> Any:
        """Return an attribute, or the default."""
        return self.attrs.get(key, default)


class Step:
    """A node, and the version of its operator."""

    def __init__(self, node: OnnxNode, opset: int) -> None:
        self.node, self.name, self.opset = node, node.name, opset
