import os

import pytest

from .lab import find_chromium, jupyterlab


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """One JupyterLab and one Chromium, for all the tests of a module."""
    if find_chromium() is None and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    with jupyterlab(tmp_path_factory.mktemp("lab")) as running:
        yield running


@pytest.fixture
def notebook(shared_notebook):
    """A module's `shared_notebook`, whose page must log no error and ask for nothing outside."""
    yield shared_notebook
    assert shared_notebook.errors == []
    assert shared_notebook.outside_requests == []
