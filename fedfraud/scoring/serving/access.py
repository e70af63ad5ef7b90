"""Who may call the service: whoever has its token, or without one, programs on this machine."""

import hmac
import ipaddress
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import urlsplit

from fedfraud.scoring.serving.asgi import Headers, RejectedError
from fedfraud_common.errors import FedfraudError

_SHORTEST_TOKEN = 16


@dataclass(frozen=True)
class Access:
    host: str
    """The name or address that the service listens on."""
    token: str | None

    def __post_init__(self) -> None:
        if self.token is not None and (len(self.token) < _SHORTEST_TOKEN or not self.token.isascii()):
            raise FedfraudError(f"the token must be at least {_SHORTEST_TOKEN} ASCII characters")

    def check(self, headers: Headers, *, public: bool) -> None:
        """A `public` route needs no token."""
        if self.token is None:
            self._check_local(headers)
        elif not public and not hmac.compare_digest(
            headers.get(b"authorization", b""), f"Bearer {self.token}".encode()
        ):
            problem = "send the service's token as `Authorization: Bearer TOKEN`"
            raise RejectedError(401, problem, (b"www-authenticate", b"Bearer"))

    def _check_local(self, headers: Headers) -> None:
        """A browser here reaches loopback on behalf of any web page, but must then name that page's site."""
        if not _is_local(b"//" + headers.get(b"host", b"localhost"), self.host):
            raise RejectedError(
                421, "without a token, the Host header must be localhost or a loopback address"
            )
        if b"origin" in headers and not _is_local(headers[b"origin"], self.host):
            raise RejectedError(403, "without a token, no other site's page may call the service")


@lru_cache(maxsize=64)
def _is_local(url: bytes, own_name: str) -> bool:
    try:
        name = urlsplit(url.decode()).hostname or ""
        return name in ("localhost", own_name.lower()) or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
