"""Aids for training in a notebook. Import `mxnet.notebook.callback` to use them."""
