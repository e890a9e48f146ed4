"""One POST to one address. The HTTP library is imported on first use, in a worker thread."""

import ipaddress
import math
import time
from contextlib import suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import anyio

from coldsnap.ports.model import ModelError

if TYPE_CHECKING:
    from httpx2 import AsyncClient

_MAX_REPLY_BYTES = 16 << 20
_LONGEST_CONNECT = 30.0
_LONGEST_QUOTE = 400


@dataclass(frozen=True)
class Response:
    status: int
    text: str
    retry_after: float | None


class Endpoint:
    """`label` and `address` leave out all that could hold a credential."""

    def __init__(self, base_url: str, api_key: str | None) -> None:
        if not _is_http_url(base_url):
            raise ValueError(
                "the base URL must look like http://127.0.0.1:8080/v1 or https://host/v1"
            )
        self._key = (api_key or "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise ValueError("the API key holds characters that no HTTP header can")
        url = urlsplit(base_url)
        self._url = url._replace(path=f"{url.path.rstrip('/')}/chat/completions")
        self._place = url.netloc.rpartition("@")[2]
        self.label = f"{url.scheme}://{self._place}"
        self.address = self.label + self._url.path

    def quote(self, said: object) -> str:
        """One short line of what the server said, which may echo the key."""
        text = str(said).replace(self._key, "[REDACTED]") if self._key else str(said)
        return " ".join(text.strip()[:_LONGEST_QUOTE].split()) or "no message"

    def client(self, timeout: float) -> "AsyncClient":
        """Blocks: it imports the library and loads certificates."""
        headers = {
            "Accept": "application/json",
            "Content-Type": "application/json",
            "User-Agent": "coldsnap",
        }
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        try:
            import ssl

            import httpx2

            # Plain HTTP needs no authorities, which are slow to load: an empty context trusts none.
            verify = self._url.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            return httpx2.AsyncClient(
                headers=headers,
                transport=httpx2.AsyncHTTPTransport(proxy=self._proxy(), verify=verify),
                # Shorter than the caller's limit, to tell an absent server from a slow model.
                timeout=httpx2.Timeout(None, connect=min(timeout * 0.9, _LONGEST_CONNECT)),
                follow_redirects=False,
            )
        except Exception as error:  # Such as a proxy or certificate setting that cannot be used.
            message = f"cannot set up a client for {self.label}: {self._named(error)}"
            raise ModelError(message, cause="unreachable") from error

    async def post(self, client: "AsyncClient", content: bytes) -> Response:
        body = bytearray()
        try:
            async with client.stream("POST", self._url.geturl(), content=content) as response:
                with anyio.CancelScope() as reading:
                    async for chunk in response.aiter_bytes():
                        body += chunk
                        if len(body) > _MAX_REPLY_BYTES:
                            reading.cancel()  # A break would leave its generators unclosed.
        except Exception as error:  # Those of the SOCKS and TLS libraries pass through too.
            raise ModelError(
                f"the request to {self.label} failed: {self._named(error)}",
                cause="unreachable",
                billed=type(error).__name__.startswith(("Read", "RemoteProtocol", "Decoding")),
            ) from error
        if len(body) > _MAX_REPLY_BYTES:
            raise ModelError("the model's reply is larger than 16 MiB", billed=True)
        wait = _seconds(response.headers.get("retry-after", ""))
        return Response(response.status_code, body.decode("utf-8-sig", "replace"), wait)

    def _proxy(self) -> str | None:
        """Chosen here, as the library refuses any `socks://` variable, which desktops set."""
        from urllib.request import getproxies, proxy_bypass

        proxies = getproxies()
        proxy = proxies.get(self._url.scheme) or proxies.get("all")
        # A local model's traffic stays local.
        if not proxy or _is_loopback(self._url.hostname or "") or proxy_bypass(self._place):
            return None
        scheme, _, rest = proxy.rpartition("://")
        return f"{'socks5' if scheme == 'socks' else scheme or 'http'}://{rest}"

    def _named(self, error: Exception) -> str:
        root: BaseException = error
        while deeper := root.__cause__:  # "All connection attempts failed" names no reason.
            root = deeper
        reason = root if isinstance(root, OSError) and str(root) else error
        return f"{type(error).__name__}: {self.quote(reason)}"


def _is_http_url(text: str) -> bool:
    with suppress(ValueError):
        url = urlsplit(text)
        return bool(
            url.scheme in ("http", "https")
            and url.hostname
            and url.port != 0
            and text.isprintable()
        )
    return False


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _seconds(header: str) -> float | None:
    """`Retry-After` is a number of seconds, or a date."""
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(header)
        seconds = mktime_tz(date) - time.time() if date else float(header)
        return max(seconds, 0.0) if math.isfinite(seconds) else None
    return None
