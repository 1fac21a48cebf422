"""Where a published file can be had. MXNet's own hosts may not last, so its data sets' publishers are listed too."""

import os
import posixpath
import re
from urllib.parse import urlsplit

REPOSITORY = "https://apache-mxnet.s3-accelerate.dualstack.amazonaws.com/"
#: The site of the older examples' models and data.
SITE = "http://data.mxnet.io/"

#: The addresses that MXNet gave for its repository.
_REPOSITORIES = REPOSITORY, "https://repo.mxnet.io/", "https://apache-mxnet.s3.cn-north-1.amazonaws.com.cn/"
#: Other places for the repository's files, by a pattern of their paths. They serve only files whose hash is known.
_PUBLISHERS = {
    r"gluon/dataset/mnist/.*": [
        "https://storage.googleapis.com/cvdf-datasets/mnist/{}",
        "https://ossci-datasets.s3.amazonaws.com/mnist/{}",
    ],
    r"gluon/dataset/fashion-mnist/.*": [
        "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion/{}",
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/{}",
    ],
    r"gluon/dataset/cifar100?/.*\.tar\.gz": ["https://www.cs.toronto.edu/~kriz/{}"],
    r"gluon/dataset/cifar10/cifar10-\w+\.zip": [SITE + "mxnet/data/cifar10.zip"],
    r"gluon/dataset/wikitext-\d+/.*\.zip": ["https://wikitext.smerity.com/{}"],
    r"gluon/embeddings/glove/.*\.zip": [
        "https://nlp.stanford.edu/data/{}",
        "https://huggingface.co/stanfordnlp/glove/resolve/main/{}",
    ],
    r"gluon/embeddings/fasttext/wiki\.\w+\.vec": ["https://dl.fbaipublicfiles.com/fasttext/vectors-wiki/{}"],
    r"gluon/embeddings/fasttext/wiki\.multi\.\w+\.vec": ["https://dl.fbaipublicfiles.com/arrival/vectors/{}"],
}


def repository() -> str:
    """Return the repository's address, or that of the user's mirror, which may be a folder. It ends in a slash."""
    return (os.environ.get("MXNET_GLUON_REPO") or REPOSITORY).removesuffix("/") + "/"


def sources_of(url: str, has_hash: bool) -> list[str]:
    """Return the places to try for a URL, in order. A mirror takes the place of all but the URL itself."""
    if (path := _path_of(url)) is None:
        return [url]
    if repository() != REPOSITORY:
        return _in_mirror(path, has_hash) + ([] if url.startswith(repository()) else [url])
    others = [] if url.startswith(SITE) else [each + path for each in _REPOSITORIES]
    return list(dict.fromkeys([url, *(_at_publishers(path) if has_hash else []), *others]))


def unpacked_sources(url: str, name: str) -> list[str]:
    """Return the places that may have a file of the archive at a URL, by itself."""
    if (path := _path_of(url)) is None:
        return []
    path = posixpath.join(posixpath.dirname(path), name)
    return list(filter(os.path.isfile, _in_mirror(path, True))) if repository() != REPOSITORY else _at_publishers(path)


def is_local(source: str) -> bool:
    """Whether a source is a file in the user's mirror. No other URL can name a local file."""
    folder = _mirror_folder()
    return folder is not None and source.startswith(os.path.join(folder, "")) and ".." not in re.split(r"[/\\]", source)


def _path_of(url: str) -> str | None:
    """Return the path of one of MXNet's files under its host, or `None` for any other URL."""
    hosts = repository(), *_REPOSITORIES, SITE
    return next((url.removeprefix(host) for host in hosts if url.startswith(host)), None)


def _at_publishers(path: str) -> list[str]:
    name = posixpath.basename(path)
    return [each.format(name) for pattern, urls in _PUBLISHERS.items() if re.fullmatch(pattern, path) for each in urls]


def _in_mirror(path: str, has_hash: bool) -> list[str]:
    """A folder may be laid out as the repository is. With a hash to tell files apart, it may be a cache, or flat."""
    if (folder := _mirror_folder()) is None:
        return [repository() + path]
    in_cache = path.removeprefix("gluon/").replace("dataset/", "datasets/", 1)
    layouts = [path, in_cache, posixpath.basename(path)] if has_hash else [path]
    files = [os.path.join(folder, *each.split("/")) for each in layouts]
    return list(filter(os.path.isfile, files)) or files[:1]


def _mirror_folder() -> str | None:
    if (mirror := repository()).startswith("file:"):
        from urllib.request import url2pathname  # Its import takes 20 ms.

        return os.path.abspath(url2pathname(urlsplit(mirror).path))
    return None if "://" in mirror else os.path.abspath(os.path.expanduser(mirror))
