import sys

import pytest

from tests.workflow.project import GATE, GATED, NIGHTLY, PLAIN, Project, rows


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    # Only a power cut could tell, and a night waits for some 300 of these.
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    made = Project(tmp_path.resolve())
    made.save("x.npy", rows(0))
    return made.write(PLAIN)


@pytest.fixture
def nightly(project):
    return project.write(NIGHTLY)


@pytest.fixture
def gated(project):
    """Its second stage waits until the file ``shut`` is removed."""
    return project.write(GATED).write(GATE, "gates.py").write("", "shut")
