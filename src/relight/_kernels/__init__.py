"""Faster kernels. Each is registered beside a plain one, says when it applies, and is tested against it."""
