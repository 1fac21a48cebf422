"""How ONNX spells recurrent layers. This needs no ONNX package."""

from typing import Any, NamedTuple


class OnnxCell(NamedTuple):
    """ONNX's operator for one kind of cell, and where each of that operator's gates is among ours."""

    op_type: str
    gate_order: list[int]
    activation: str | None = None

    def attributes(self, hidden_size: int, directions: int = 1) -> dict[str, Any]:
        """Return the attributes with which the operator computes what `RNN` does."""
        found: dict[str, Any] = {"hidden_size": hidden_size}
        if directions == 2:
            found["direction"] = "bidirectional"
        if self.activation:
            found["activations"] = [self.activation] * directions
        if self.op_type == "GRU":
            found["linear_before_reset"] = 1
        return found


ONNX_CELLS = {
    "lstm": OnnxCell("LSTM", [0, 3, 1, 2]),
    "gru": OnnxCell("GRU", [1, 0, 2]),
    "rnn_relu": OnnxCell("RNN", [0], "Relu"),
    "rnn_tanh": OnnxCell("RNN", [0], "Tanh"),
}
