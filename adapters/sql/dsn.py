"""A PostgreSQL URL, taken apart so that its password can be kept out of every message."""

import re
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from coldsnap.ports.errors import BackendError

_SECRETS = ("password", "sslpassword", "oauth_client_secret")


def parse_url(url: str) -> dict[str, Any]:
    """libpq's parameters. No error quotes the URL: in a malformed one, any part may be secret."""
    rest = url.partition("://")[2]
    parameters: dict[str, Any] | None = None
    with suppress(psycopg.Error, ValueError):
        parameters = conninfo_to_dict(f"postgresql://{rest}")
    # libpq would take the tail of a password that has '@' or '/' for a host, port or database.
    after_user = re.sub(r"^[^@/]*@", "", rest).partition("?")[0]
    if (
        parameters is None
        or "\0" in url
        or "@" in after_user
        or re.match(r"[^@/]*[?&]\w*password=[^/]*@", rest)
        or not re.fullmatch(r"[0-9,]*", parameters.get("port", ""))
    ):
        raise BackendError(
            "the PostgreSQL URL is malformed or has an unknown option. Its form is "
            "postgresql://user:password@host:port/database?option=value, "
            "with any @, / or % inside a part percent-encoded"
        )
    return parameters


def describe(parameters: dict[str, Any]) -> str:
    name = f" {parameters['dbname']!r}" if "dbname" in parameters else ""
    place = ":".join(parameters[part] for part in ("host", "port") if part in parameters)
    return f"the PostgreSQL database{name}" + (f" at {place}" if place else "")


def without_secrets(text: str, parameters: dict[str, Any]) -> str:
    for name in _SECRETS:
        if secret := parameters.get(name):
            # As a whole word only, so that a very short password does not garble the text.
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
    return text
