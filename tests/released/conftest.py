from pathlib import Path

import pytest

FOLDERS = sorted((Path(__file__).parent / "data").iterdir())


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def folder(request):
    """What one release stored."""
    return request.param
