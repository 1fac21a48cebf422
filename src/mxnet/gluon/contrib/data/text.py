"""Data sets for language models."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from mxnet import ndarray as nd
from mxnet.gluon.data.dataset import _DownloadedDataset
from relight._engine.formats import Path, lines_of

__all__ = ["WikiText2", "WikiText103"]

_END_OF_LINE = "<eos>"


class _WikiText(_DownloadedDataset):
    _archive_file: ClassVar[tuple[str, str]]
    _data_file: ClassVar[dict[str, tuple[str, str]]]

    def __init__(self, root: Path | None = None, segment: str = "train", vocab: Any = None, seq_len: int = 35) -> None:
        if segment not in self._data_file:
            raise ValueError(f"segment must be one of {', '.join(self._data_file)}, not {segment!r}.")
        self._segment, self._vocab, self._seq_len = segment, vocab, seq_len
        super().__init__(root, None)

    @property
    def vocabulary(self) -> Any:
        """The vocabulary that was given, or else one made from this segment."""
        return self._vocab

    @property
    def frequencies(self) -> Counter[str]:
        """How often each word occurs in this segment."""
        return self._counter

    def _get_data(self) -> None:
        from mxnet.contrib.text.vocab import Vocabulary

        (path,) = self._unpacked(self._archive_file, [self._data_file[self._segment]])

        def lines() -> Iterator[list[str]]:
            return (line.text.split() for line in lines_of(path, comments=False))

        self._counter = Counter(word for words in lines() for word in words)
        if self._vocab is None:
            self._vocab = Vocabulary(self._counter, reserved_tokens=[_END_OF_LINE])
        indices = (index for words in lines() for index in self._vocab.to_indices([*words, _END_OF_LINE]))
        stream = np.fromiter(indices, np.int32)
        length = (len(stream) - 1) // self._seq_len * self._seq_len
        self._data, self._label = (
            nd.array(stream[start:][:length].reshape(-1, self._seq_len), dtype=np.int32) for start in (0, 1)
        )


class WikiText2(_WikiText):
    """Two million words of Wikipedia (CC BY-SA). A sample is `seq_len` word indices, and the same one word later.

    `segment` is `"train"`, `"validation"` or `"test"`.
    """

    _namespace = "wikitext-2"
    _archive_file = "wikitext-2-v1.zip", "3c914d17d80b1459be871a5039ac23e752a53cbe"
    _data_file: ClassVar[dict[str, tuple[str, str]]] = {
        "train": ("wiki.train.tokens", "863f29c46ef9d167fff4940ec821195882fe29d1"),
        "validation": ("wiki.valid.tokens", "0418625c8b4da6e4b5c7a0b9e78d4ae8f7ee5422"),
        "test": ("wiki.test.tokens", "c7b8ce0aa086fb34dab808c5c49224211eb2b172"),
    }


class WikiText103(_WikiText):
    """Like `WikiText2`, with 103 million words."""

    _namespace = "wikitext-103"
    _archive_file = "wikitext-103-v1.zip", "0aec09a7537b58d4bb65362fee27650eeaba625a"
    _data_file: ClassVar[dict[str, tuple[str, str]]] = {
        "train": ("wiki.train.tokens", "b7497e2dfe77e72cfef5e3dbc61b7b53712ac211"),
        "validation": ("wiki.valid.tokens", "c326ac59dc587676d58c422eb8a03e119582f92b"),
        "test": ("wiki.test.tokens", "8a5befc548865cec54ed4273cf87dbbad60d1e47"),
    }
