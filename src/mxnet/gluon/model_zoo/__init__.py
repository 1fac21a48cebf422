"""Well-known networks, built so that MXNet's weight files fit them."""

from mxnet.gluon.model_zoo import model_store, vision
