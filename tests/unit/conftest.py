"""Holds the unit tests to their rule: they use no network, and each is quick."""

import socket
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from multiep.core.host import Host
from multiep.workspace import Workspace


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.timeout(60))


@pytest.fixture(autouse=True)
def _no_network(monkeypatch):
    def refuse(connection, address):
        pytest.fail(f"A unit test connects to {address}. Move it to tests/integration.")

    monkeypatch.setattr(socket.socket, "connect", refuse)


@pytest.fixture
def linux_host(monkeypatch):
    """Commands take this machine for linux-x64, whatever it is."""
    monkeypatch.setattr(Workspace, "host", Host(os="linux", python=sys.executable))


@pytest.fixture
def can_link(tmp_path_factory):
    """Windows makes symbolic links only with a privilege, and Wine says that it has made one and has not."""
    link = tmp_path_factory.mktemp("probe") / "link"
    with suppress(OSError):
        link.symlink_to("anything")
    return link.is_symlink()
