"""Fetching and reading files of word vectors."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mxnet.gluon._downloads import download, unpack_download

Vector = np.ndarray[Any, np.dtype[np.float32]]


def published(family: str) -> tuple[dict[str, str], dict[str, str]]:
    """Return the SHA-1 of each of a family's published archives, and of each file of vectors in them."""
    rows = [line.split() for line in Path(__file__).with_name(f"{family}.sha1").read_text().splitlines()]
    archives = {name: digest for digest, name in rows if name.endswith(".zip")}
    return archives, {name: digest for digest, name in rows if name not in archives}


def fetched(url: str, folder: str, name: str, digests: Mapping[str, str]) -> str:
    """Return the path of a sound copy of a file, which is downloaded, and taken out of its archive, if need be."""
    path, source = os.path.join(folder, name), url.rpartition("/")[2]
    if source.endswith(".zip"):
        unpack_download(url, digests.get(source), folder, {name: digests[name]})
    else:
        download(url, path, sha1_hash=digests[name])
    return path


def read_vectors(path: str, delimiter: str, encoding: str) -> dict[str, Vector]:
    """Read a token and its numbers from each line. A header, and a token's later lines, are skipped with a warning."""
    if not os.path.isfile(path):
        raise ValueError(f"there is no file of word vectors at {path!r}.")
    vectors: dict[str, Vector] = {}
    width = 0
    with open(path, encoding=encoding) as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            token, *values = (line.removeprefix("\ufeff") if number == 1 else line).rstrip().split(delimiter)
            if token in vectors or len(values) == 1:
                reason = f"{token!r} came before" if token in vectors else "with one number, it seems to be a header"
                warnings.warn(f"line {number} of {path} is skipped: {reason}.", stacklevel=4)
                continue
            width = width or len(values)
            if not values or len(values) != width:
                raise AssertionError(f"line {number} of {path} has {len(values)} numbers, not {width or 'several'}.")
            try:
                vectors[token] = np.array(values, np.float32)
            except ValueError as error:
                raise ValueError(f"line {number} of {path}: {error}") from None
    if not vectors:
        raise ValueError(f"{path} holds no word vectors.")
    return vectors
