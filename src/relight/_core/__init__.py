"""The bottom layer: errors, dtypes, devices, arrays, the operator registry and the dispatcher."""
