"""Vocabularies in which each token has a vector."""

import os
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from mxnet import ndarray as nd
from mxnet._kinds import as_current
from mxnet.base import _as_list, data_dir
from mxnet.contrib.text import _files
from mxnet.contrib.text.vocab import Vocabulary
from mxnet.gluon.utils import _get_repo_file_url
from mxnet.ndarray import NDArray
from mxnet.registry import _Class, _Factory

__all__ = [
    "CompositeEmbedding",
    "CustomEmbedding",
    "FastText",
    "GloVe",
    "create",
    "get_pretrained_file_names",
    "register",
]

_ROOT = os.path.join(data_dir(), "embeddings")
_Filler = Callable[..., NDArray]


class _TokenEmbedding(Vocabulary):
    """What all embeddings share. A token without a vector of its own gets the unknown token's."""

    pretrained_archive_name_sha1: ClassVar[dict[str, str]] = {}
    pretrained_file_name_sha1: ClassVar[dict[str, str]] = {}
    _idx_to_vec: NDArray

    @property
    def vec_len(self) -> int:
        """The length of each vector."""
        return self._idx_to_vec.shape[1]

    @property
    def idx_to_vec(self) -> NDArray:
        """The vectors, a row for each token."""
        return as_current(self._idx_to_vec)

    def get_vecs_by_tokens(self, tokens: Any, lower_case_backup: bool = False) -> NDArray:
        """Return the vector of a token, or of each in a list. With `lower_case_backup`, try lower case too."""
        listed = tokens if isinstance(tokens, list) else [tokens]
        if lower_case_backup:
            listed = [token if token in self.token_to_idx else token.lower() for token in listed]
        vectors = self._idx_to_vec.take(nd.array(self.to_indices(listed), dtype=np.int64))
        return as_current(vectors if isinstance(tokens, list) else vectors[0])

    def update_token_vectors(self, tokens: Any, new_vectors: NDArray) -> None:
        """Replace the vector of a known token, or of each in a list."""
        listed = tokens if isinstance(tokens, list) else [tokens]
        shape = (len(listed), self.vec_len)
        if not isinstance(new_vectors, NDArray) or shape not in (new_vectors.shape, (1, *new_vectors.shape)):
            raise AssertionError(f"new_vectors must be an NDArray of shape {shape}.")
        if unknown := [token for token in listed if token not in self.token_to_idx]:
            raise ValueError(f"{unknown} are unknown. To set the vector of all such, name {self.unknown_token!r}.")
        self._idx_to_vec[nd.array(self.to_indices(listed), dtype=np.int64)] = new_vectors.reshape(shape)

    # Users' own embeddings are made of the rest.

    @classmethod
    def _check_pretrained_file_names(cls, pretrained_file_name: str) -> None:
        if pretrained_file_name not in cls.pretrained_file_name_sha1:
            raise KeyError(f"{cls.__name__} has no file {pretrained_file_name!r}; see get_pretrained_file_names.")

    @classmethod
    def _get_download_file_name(cls, pretrained_file_name: str) -> str:
        return pretrained_file_name

    @classmethod
    def _get_pretrained_file_url(cls, pretrained_file_name: str) -> str:
        namespace = f"gluon/embeddings/{cls.__name__.lower()}"
        return _get_repo_file_url(namespace, cls._get_download_file_name(pretrained_file_name))

    @classmethod
    def _get_pretrained_file(cls, embedding_root: str, pretrained_file_name: str) -> str:
        cls._check_pretrained_file_names(pretrained_file_name)
        folder = os.path.join(os.path.expanduser(embedding_root), cls.__name__.lower())
        digests = cls.pretrained_archive_name_sha1 | cls.pretrained_file_name_sha1
        return _files.fetched(cls._get_pretrained_file_url(pretrained_file_name), folder, pretrained_file_name, digests)

    def _load_embedding(
        self, pretrained_file_path: str, elem_delim: str, init_unknown_vec: _Filler, encoding: str = "utf8"
    ) -> None:
        vectors = _files.read_vectors(os.path.expanduser(pretrained_file_path), elem_delim, encoding)
        width = len(next(iter(vectors.values())))
        self._number(dict.fromkeys([*self.idx_to_token, *vectors]))
        unknown = vectors.get(self.unknown_token)
        unknown = init_unknown_vec(shape=width).asnumpy() if unknown is None else unknown
        self._idx_to_vec = nd.array(np.stack([vectors.get(token, unknown) for token in self.idx_to_token]))

    def _build_embedding_for_vocabulary(self, vocabulary: Vocabulary | None) -> None:
        if vocabulary is not None:
            self._adopt(vocabulary, [self])

    def _adopt(self, vocabulary: Vocabulary, embeddings: Sequence["_TokenEmbedding"]) -> None:
        """Take a vocabulary's tokens, each with its vectors in the embeddings joined end to end."""
        if not isinstance(vocabulary, Vocabulary) or not all(isinstance(e, _TokenEmbedding) for e in embeddings):
            raise AssertionError("expected a Vocabulary, and embeddings such as GloVe or CustomEmbedding.")
        parts = [each.get_vecs_by_tokens([each.unknown_token, *vocabulary.idx_to_token[1:]]) for each in embeddings]
        self._idx_to_vec = nd.concat(*parts, dim=1)
        self._reserved_tokens = None if vocabulary.reserved_tokens is None else list(vocabulary.reserved_tokens)
        self._number(vocabulary.idx_to_token)


_factory = _Factory(_TokenEmbedding, "token embedding")


def register(embedding_cls: _Class) -> _Class:
    """Let `create` make a kind of embedding by its name, in any case."""
    return _factory.register(embedding_cls)


def create(embedding_name: str, **kwargs: Any) -> Any:
    """Make a registered embedding, such as "glove" or "fasttext"."""
    return _factory.create(embedding_name, **kwargs)


def get_pretrained_file_names(embedding_name: str | None = None) -> Any:
    """Return the names of an embedding's published files, or a dict of those of every embedding."""
    names = {name: list(getattr(kind, "pretrained_file_name_sha1", ())) for name, kind in _factory.classes.items()}
    if embedding_name is not None and embedding_name not in names:
        raise KeyError(f"there is no embedding {embedding_name!r}, only {', '.join(names)}.")
    return names if embedding_name is None else names[embedding_name]


class CustomEmbedding(_TokenEmbedding):
    """The vectors in a text file, whose lines each hold a token and its numbers.

    `init_unknown_vec(shape=)` makes the unknown token's, unless the file has it. With a `vocabulary`, the tokens
    and their numbers are that one's.
    """

    def __init__(
        self,
        pretrained_file_path: str,
        elem_delim: str = " ",
        encoding: str = "utf8",
        init_unknown_vec: _Filler = nd.zeros,
        vocabulary: Vocabulary | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._load_embedding(pretrained_file_path, elem_delim, init_unknown_vec, encoding)
        self._build_embedding_for_vocabulary(vocabulary)


@register
class GloVe(CustomEmbedding):
    """Published GloVe vectors (Pennington et al., 2014), which are downloaded into `embedding_root` once."""

    pretrained_archive_name_sha1, pretrained_file_name_sha1 = _files.published("glove")

    def __init__(
        self,
        pretrained_file_name: str = "glove.840B.300d.txt",
        embedding_root: str = _ROOT,
        init_unknown_vec: _Filler = nd.zeros,
        vocabulary: Vocabulary | None = None,
        **kwargs: Any,
    ) -> None:
        path = GloVe._get_pretrained_file(embedding_root, pretrained_file_name)
        super().__init__(path, init_unknown_vec=init_unknown_vec, vocabulary=vocabulary, **kwargs)

    @classmethod
    def _get_download_file_name(cls, pretrained_file_name: str) -> str:
        # One archive holds every size of vector for its corpus.
        return next(
            a for a in cls.pretrained_archive_name_sha1 if pretrained_file_name.startswith(a.removesuffix("zip"))
        )


@register
class FastText(CustomEmbedding):
    """Published fastText vectors (Bojanowski et al., 2017), which are downloaded into `embedding_root` once."""

    pretrained_archive_name_sha1, pretrained_file_name_sha1 = _files.published("fasttext")

    def __init__(
        self,
        pretrained_file_name: str = "wiki.simple.vec",
        embedding_root: str = _ROOT,
        init_unknown_vec: _Filler = nd.zeros,
        vocabulary: Vocabulary | None = None,
        **kwargs: Any,
    ) -> None:
        path = FastText._get_pretrained_file(embedding_root, pretrained_file_name)
        super().__init__(path, init_unknown_vec=init_unknown_vec, vocabulary=vocabulary, **kwargs)

    @classmethod
    def _get_download_file_name(cls, pretrained_file_name: str) -> str:
        return f"{os.path.splitext(pretrained_file_name)[0]}.zip"


class CompositeEmbedding(_TokenEmbedding):
    """Gives each token of a vocabulary its vectors from several embeddings, joined end to end."""

    def __init__(self, vocabulary: Vocabulary, token_embeddings: Any) -> None:
        self._adopt(vocabulary, _as_list(token_embeddings))
