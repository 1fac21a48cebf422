"""The exceptions that users see."""


class MXNetError(RuntimeError):
    """Any fault in an operator call, a graph or a file."""


class ShapeError(MXNetError, ValueError):
    """Shapes that do not fit the operator, or each other."""


class DisorderError(ShapeError):
    """Indices of a sparse array that are in range, but repeated or not ascending."""


class DTypeError(MXNetError):
    """A dtype or storage type that does not fit the operator, or the other inputs."""


class ArgumentError(MXNetError):
    """An attribute or input that is missing, unknown or malformed."""


class BoundsError(MXNetError, IndexError):
    """An index outside its axis."""


class ConstraintError(MXNetError, ValueError):
    """Values that fail a check which the program itself asked for."""


class AnomalyError(MXNetError, FloatingPointError):
    """A NaN or an infinity that arose under `relight.detect_anomaly`."""


class FormatError(MXNetError):
    """A file that is damaged, or is not of the expected kind."""


class UnsupportedError(MXNetError, NotImplementedError):
    """Something that MXNet or SINGA offered and Relight does not."""


class DenseFallback(UserWarning):
    """An operator has no kernel for some sparse inputs, and makes dense copies of them."""
