import pytest

from tests.data.pipelines import write_records


@pytest.fixture
def records(tmp_path):
    """The path of seven PNG images, labelled 0 to 6, with an index beside them."""
    return write_records(tmp_path / "größe")


@pytest.fixture
def put(tmp_path):
    """A function that writes a file, and returns its path."""

    def write(contents, name="données.TXT"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return str(path)

    return write
