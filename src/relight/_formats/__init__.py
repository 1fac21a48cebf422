"""MXNet's file formats. Nothing in a file is trusted: see `docs/files.md`."""
