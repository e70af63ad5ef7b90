import pytest

from serving import serving


@pytest.fixture(scope="module")
def client(folder):
    """A service of the model `live`, which the module's `folder` fixture has put there."""
    with serving(folder / "live") as client:
        yield client
