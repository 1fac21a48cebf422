"""The command and the public tools: the one part of `relight` that stands above the front ends."""
