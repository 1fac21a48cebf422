"""Stochastic variance-reduced gradient descent, for modules."""

from mxnet.contrib.svrg_optimization import svrg_module
