"""Sentences as batches, each padded only to the length of its bucket."""

import itertools
import logging
import random
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from mxnet import ndarray
from mxnet.io import DataBatch, DataDesc, DataIter

__all__ = ["BucketSentenceIter", "encode_sentences"]


def encode_sentences(
    sentences: Iterable[Iterable[Hashable]],
    vocab: dict[Any, int] | None = None,
    invalid_label: int = -1,
    invalid_key: Hashable = "\n",
    start_label: int = 0,
    unknown_token: Hashable = None,
) -> tuple[list[list[int]], dict[Any, int]]:
    """Return the sentences with a number for each word, and the vocabulary.

    Without `vocab`, words are numbered from `start_label` as they appear, and `invalid_key` gets `invalid_label`.
    With it, other words count as `unknown_token`, which is added under the first free number if it is missing.
    """
    words = {invalid_key: invalid_label} if vocab is None else vocab
    taken = {invalid_label, *words.values()}
    free = (number for number in itertools.count(start_label) if number not in taken)

    def encode(word: Hashable) -> int:
        if vocab is not None and word not in vocab:
            if not unknown_token:
                raise AssertionError(f"Unknown token {word!r}: it is not in vocab, and there is no unknown_token.")
            word = unknown_token
        if word not in words:
            words[word] = next(free)
        return words[word]

    return [[encode(word) for word in sentence] for sentence in sentences], words


class BucketSentenceIter(DataIter):
    """Shuffled batches for a language model: the label of each word is the next word.

    A sentence goes in the shortest of `buckets` that holds it, padded with `invalid_label`. The default buckets are
    the lengths that fill a batch. Sentences that are too long, or that do not fill a last batch, are left out.
    """

    def __init__(
        self,
        sentences: Sequence[Sequence[int]],
        batch_size: int,
        buckets: Sequence[int] | None = None,
        invalid_label: int = -1,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        layout: str = "NT",
    ) -> None:
        if layout not in ("NT", "TN"):
            raise ValueError(f"layout must be 'NT' or 'TN', not {layout!r}.")
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}.")
        super().__init__(batch_size)
        self.data_name, self.label_name, self.dtype, self.invalid_label = data_name, label_name, dtype, invalid_label
        self.layout, self.major_axis = layout, layout.index("N")

        lengths = [len(sentence) for sentence in sentences]
        if buckets is None or not len(buckets):
            buckets = [length for length, count in Counter(lengths).items() if length and count >= batch_size]
        limits = sorted(buckets)
        places = np.searchsorted(limits, lengths)
        if discarded := int((places == len(limits)).sum()):
            logging.warning("Discarded %d sentences that are longer than the largest bucket.", discarded)
        #: The lengths of the buckets that hold sentences, and a padded row for each of those sentences.
        self.buckets: list[int] = []
        self.data: list[Any] = []
        for place in np.unique(places[places < len(limits)]):
            members = np.flatnonzero(places == place).tolist()
            rows = np.full((len(members), limits[place]), invalid_label, dtype)
            for row, member in zip(rows, members, strict=True):
                row[: lengths[member]] = sentences[member]
            self.buckets.append(limits[place])
            self.data.append(rows)
        if not self.buckets:
            raise ValueError(f"no sentence fits a bucket. The buckets are {limits}; pass longer ones in `buckets`.")

        self.default_bucket_key = self.buckets[-1]
        self.provide_data, self.provide_label = self._describe(self.default_bucket_key)
        #: The bucket and the first row of each batch.
        self.idx = [
            (bucket, number * batch_size)
            for bucket, rows in enumerate(self.data)
            for number in range(len(rows) // batch_size)
        ]
        self.reset()

    def reset(self) -> None:
        """Shuffle the batches with Python's generator and the sentences with NumPy's, and start again."""
        self.curr_idx = 0
        random.shuffle(self.idx)
        for rows in self.data:
            np.random.shuffle(rows)

    def next(self) -> DataBatch:
        """Return the next batch, whose `bucket_key` is its length."""
        if self.curr_idx >= len(self.idx):
            raise StopIteration
        bucket, start = self.idx[self.curr_idx]
        self.curr_idx += 1
        words = self.data[bucket][start : start + self.batch_size]
        following = np.pad(words[:, 1:], [(0, 0), (0, 1)], constant_values=self.invalid_label)
        data, label = (
            [ndarray.array(rows.T if self.major_axis else rows, dtype=self.dtype)] for rows in (words, following)
        )
        length = self.buckets[bucket]
        of_data, of_label = self._describe(length)
        return DataBatch(data, label, pad=0, bucket_key=length, provide_data=of_data, provide_label=of_label)

    def _describe(self, length: int) -> list[list[DataDesc]]:
        shape = (length, self.batch_size) if self.major_axis else (self.batch_size, length)
        return [[DataDesc(name, shape, layout=self.layout)] for name in (self.data_name, self.label_name)]
