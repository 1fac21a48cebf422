"""Vocabularies and pretrained word vectors."""

from mxnet.contrib.text import embedding, utils, vocab
