"""Connecting to PostgreSQL in a worker thread. `psycopg.connect` could not be cancelled there."""

import selectors
import time
from collections.abc import Callable
from typing import Any

import psycopg
from psycopg import conninfo, pq

_BETWEEN_CHECKS = 0.02
_AWAITED = {
    pq.PollingStatus.READING: selectors.EVENT_READ,
    pq.PollingStatus.WRITING: selectors.EVENT_WRITE,
}
# Not select(), which fails in a Host with more than 1,024 descriptors.
_Selector = getattr(selectors, "PollSelector", selectors.DefaultSelector)


def connect(parameters: dict[str, Any], check: Callable[[], None]) -> psycopg.Connection[Any]:
    """Try each host and address in turn, until `check` raises.

    No error holds the connection, with its password.
    """
    timeout = conninfo.timeout_from_conninfo(parameters)
    reasons = []
    for attempt in conninfo.conninfo_attempts(parameters):
        connection = pq.PGconn.connect_start(conninfo.make_conninfo("", **attempt).encode())
        try:
            if (reason := _complete(connection, timeout, check)) is None:
                connection.nonblocking = 1
                return psycopg.Connection(connection)
        except BaseException:
            connection.finish()
            raise
        connection.finish()
        reasons.append(reason)
    raise psycopg.OperationalError("; ".join(reasons))


def _complete(connection: pq.abc.PGconn, timeout: float, check: Callable[[], None]) -> str | None:
    """Why the connection could not be made, or None once it is."""
    deadline = time.monotonic() + timeout
    status = pq.PollingStatus.WRITING
    while connection.status != pq.ConnStatus.BAD and status in _AWAITED:
        with _Selector() as selector:
            selector.register(connection.socket, _AWAITED[status])
            while not selector.select(_BETWEEN_CHECKS):
                check()
                if time.monotonic() > deadline:
                    return f"no answer within the connect_timeout of {timeout:g} s"
        status = pq.PollingStatus(connection.connect_poll())
    if status == pq.PollingStatus.OK:
        return None
    return connection.error_message.decode("utf-8", "replace")
