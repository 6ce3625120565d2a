"""Clients of the `dev` that sdk/with_dev.py starts."""

import socket
import uuid
from collections.abc import Iterator

import pytest
from rig import connect, eventually

from quotaledger import Client


@pytest.fixture(scope="session")
def client() -> Iterator[Client]:
    with connect(Client) as client:
        yield client


@pytest.fixture
def tenant(client: Client) -> str:
    """A new tenant, with 1,000 tokens a month."""
    name = f"py {uuid.uuid4()}&é"
    client.set_tenant(tenant=name, plan="metered")
    eventually(lambda: client.check(tenant=name)["allowed"])
    return name


@pytest.fixture
def nobody() -> Iterator[str]:
    """The address of a port that refuses connections."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"
