import pytest

from pert_lib.data.runners import work_folder
from tests.data import jobs


@pytest.fixture
def watched(monkeypatch, tmp_path_factory):
    """Makes the test's data jobs those of `jobs`. Returns the folder that takes orders to die."""
    folder = tmp_path_factory.mktemp("watch")
    monkeypatch.setenv("WATCH", str(folder))
    monkeypatch.setattr(work_folder, "_WORTH_KEEPING_BYTES", 0)
    jobs.watch(monkeypatch.setattr)
    return folder
