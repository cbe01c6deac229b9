import pytest

import workbench as wb


@pytest.fixture
def reloaded(tmp_path):
    """Return a run as its file gives it, so that a rerun has nothing of this process to use."""

    def reload(run):
        run.save(tmp_path / "run.wbrun")
        return wb.load(tmp_path / "run.wbrun")

    return reload


@pytest.fixture(params=["at once", "from its file"])
def either(request, reloaded):
    return reloaded if request.param == "from its file" else lambda run: run
