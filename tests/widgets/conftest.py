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
