"""This process's end of the connections to `remote_client` processes."""

import atexit
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Pipe
from typing import Any

from ex_jit import settings

_CLIENT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "remote_client.py")
_START_SECONDS = 30.0

_links: set["Link"] = set()


class RemoteFailure(Exception):
    """The message is a phrase that holds no credentials."""


class RemoteTooSlow(RemoteFailure):
    """The time limit passed."""


class Link:
    """One client process, which serves one request at a time."""

    def __init__(self, url: str) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            # Its own session keeps it from the terminal's Ctrl-C. The URL stays off the command line.
            self._process = subprocess.Popen(
                [sys.executable, "-P", _CLIENT],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=settings.environment(),
                start_new_session=True,
            )
        _links.add(self)
        with self._closed_on_failure():
            path = [os.path.abspath(folder) for folder in sys.path]
            self._connection.send_bytes(json.dumps({"url": url, "path": path}).encode())
            self._receive(_START_SECONDS)

    @property
    def closed(self) -> bool:
        return self._connection.closed

    def request(self, fields: dict[str, Any], payload: bytes, seconds: float) -> tuple[dict[str, Any], bytes]:
        """After an exception, the link is closed."""
        with self._closed_on_failure():
            self._connection.send_bytes(json.dumps({**fields, "seconds": seconds}).encode())
            self._connection.send_bytes(payload)
            return self._receive(seconds)

    def close(self) -> None:
        _links.discard(self)
        self._connection.close()
        self._process.kill()
        # A client that is stuck in a dead mount cannot be killed, and must not be waited for.
        deadline = time.monotonic() + 1
        while self._process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.001)

    def disown(self) -> None:
        """In a forked child: the client is the parent's."""
        self._connection.close()
        self._process.returncode = 0

    def _receive(self, seconds: float) -> tuple[dict[str, Any], bytes]:
        if not self._connection.poll(seconds):
            raise RemoteTooSlow("it is too slow to answer")
        reply, payload = json.loads(self._connection.recv_bytes()), self._connection.recv_bytes()
        if "failure" in reply:
            raise RemoteFailure(reply["failure"])
        return reply, payload

    @contextmanager
    def _closed_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, EOFError | OSError):
                raise RemoteFailure("its client process ended unexpectedly") from None
            raise


@atexit.register
def _close_all() -> None:
    for link in list(_links):
        link.close()


def _disown_all() -> None:
    while _links:
        _links.pop().disown()


os.register_at_fork(after_in_child=_disown_all)
