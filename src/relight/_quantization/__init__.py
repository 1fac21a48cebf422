"""Making int8 graphs of float32 ones, in the form that MXNet saves."""
