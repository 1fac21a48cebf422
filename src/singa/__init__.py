"""The API of SINGA, running on Relight."""
