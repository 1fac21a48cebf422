"""Leads to Relight's `singa` if Python has not read `relight.pth`: after `pip install --target`, or in a notebook."""

import _relight_path

_relight_path.forward(__name__)
