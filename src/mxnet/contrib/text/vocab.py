"""Numbering tokens."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from mxnet.base import integer_types

__all__ = ["Vocabulary"]


class Vocabulary:
    """Numbers the unknown token 0, then the reserved tokens, then a counter's tokens from the most frequent down.

    Of those it takes at most `most_freq_count`, and none rarer than `min_freq`. Ties are in sorted order.
    """

    def __init__(
        self,
        counter: Counter[Any] | None = None,
        most_freq_count: int | None = None,
        min_freq: int = 1,
        unknown_token: Any = "<unk>",
        reserved_tokens: Sequence[Any] | None = None,
    ) -> None:
        special = [unknown_token, *(reserved_tokens or ())]
        if len(set(special)) < len(special):
            raise AssertionError(f"the unknown token and the reserved tokens must all differ, but are {special}.")
        if min_freq <= 0 or not isinstance(counter, Counter | None):
            raise AssertionError("a vocabulary needs a collections.Counter, and a min_freq above 0.")
        counts = counter or Counter()
        common = [token for token, count in counts.items() if count >= min_freq and token not in special]
        common.sort(key=lambda token: (-counts[token], token))
        self._reserved_tokens = None if reserved_tokens is None else list(reserved_tokens)
        self._number([*special, *common[:most_freq_count]])

    def __len__(self) -> int:
        return len(self._idx_to_token)

    @property
    def token_to_idx(self) -> dict[Any, int]:
        """Each token's number."""
        return self._token_to_idx

    @property
    def idx_to_token(self) -> list[Any]:
        """The tokens, in order."""
        return self._idx_to_token

    @property
    def unknown_token(self) -> Any:
        """The token that stands for all that have no number."""
        return self._idx_to_token[0]

    @property
    def reserved_tokens(self) -> list[Any] | None:
        """The tokens that were given a number whatever their count."""
        return self._reserved_tokens

    def to_indices(self, tokens: Any) -> Any:
        """Return the number of a token, or of each in a list."""
        if isinstance(tokens, list):
            return [self._token_to_idx.get(token, 0) for token in tokens]
        return self._token_to_idx.get(tokens, 0)

    def to_tokens(self, indices: Any) -> Any:
        """Return the token with a number, or with each in a list."""
        if isinstance(indices, list):
            return [self.to_tokens(index) for index in indices]
        if not isinstance(indices, integer_types) or not -len(self) <= indices < len(self):
            raise ValueError(f"{indices!r} is not the number of one of the {len(self)} tokens.")
        return self._idx_to_token[indices]

    def _number(self, tokens: Iterable[Any]) -> None:
        self._idx_to_token = list(tokens)
        self._token_to_idx = {token: index for index, token in enumerate(self._idx_to_token)}
