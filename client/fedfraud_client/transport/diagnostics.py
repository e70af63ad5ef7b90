"""Opening a channel to the coordinator, and finding out, step by step, why that fails.

gRPC reports most TLS failures as "Socket closed", so the steps use the standard library instead.
"""

import base64
import http.client
import socket
import ssl
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import unquote_to_bytes, urlsplit

import grpc
from cryptography import x509

from fedfraud_client.folder import SiteFolder
from fedfraud_common.errors import FedfraudError
from fedfraud_common.protocol import transport
from fedfraud_common.protocol.messages import PROTOCOL_VERSION
from fedfraud_common.secagg import identity

_TIMEOUT = 10
_MOST_CLOCK_SKEW = 300
_FINAL = (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.FAILED_PRECONDITION)
_NOT_YET_VALID, _EXPIRED, _WRONG_NAMES = 9, 10, (62, 64)  # OpenSSL's verification codes.


class TurnedAwayError(FedfraudError):
    """Trying again will not help."""


def raise_if_final(error: grpc.RpcError) -> None:
    if error.code() in _FINAL:
        raise TurnedAwayError(f"the coordinator refused this site: {error.details()!a}") from error


@dataclass(frozen=True)
class Route:
    site: SiteFolder
    kit: transport.Kit
    address: str
    proxy: str | None

    @classmethod
    def of(cls, site: SiteFolder) -> "Route":
        kit, settings = site.enrolment.kit(), site.policy()
        return cls(site, kit, settings.address or kit.address, settings.proxy)

    @property
    def headers(self) -> list[tuple[str, str]]:
        return [(transport.VERSION_HEADER, str(PROTOCOL_VERSION))]

    def channel(self) -> grpc.Channel:
        credentials = grpc.ssl_channel_credentials(
            self.kit.authority.encode(), identity.key_to_pem(self.site.key), self.kit.certificate.encode()
        )
        options: list[tuple[str, int | str]] = [
            *transport.CHANNEL_OPTIONS,
            ("grpc.enable_http_proxy", 0),
            ("grpc.use_local_subchannel_pool", 1),  # Or a new channel would inherit the last one's back-off.
            ("grpc.enable_retries", 0),
        ]
        if self.proxy:
            # gRPC's own `http_proxy` obeys no_proxy, and dials directly if it cannot read the address.
            options += [("grpc.http_connect_server", self.address), ("grpc.default_authority", self.address)]
            options += [("grpc.http_connect_headers", ":".join(header)) for header in self._login.items()]
        host, port = self._first_hop
        return grpc.secure_channel(
            f"dns:///[{host}]:{port}" if ":" in host else f"dns:///{host}:{port}", credentials, options
        )

    @property
    def _first_hop(self) -> tuple[str, int]:
        proxy = urlsplit(self.proxy or "")
        return (proxy.hostname, proxy.port or 80) if proxy.hostname else transport.split_address(self.address)

    @property
    def _login(self) -> dict[str, str]:
        """The proxy's header, if its address names a user."""
        if not (proxy := urlsplit(self.proxy or "")).username:
            return {}
        login = base64.b64encode(unquote_to_bytes(f"{proxy.username}:{proxy.password or ''}")).decode()
        return {"Proxy-Authorization": f"Basic {login}"}

    def steps(self) -> Iterator[str]:
        """Each step that works, in words. The first that fails raises an error that says why."""
        yield self.check_certificate()
        with self._connect() as connection:
            yield f"{self.address} accepts connections" + (" through the proxy" if self.proxy else "")
            self._shake_hands(connection)
        yield "the coordinator's certificate is the federation's, and names that address"
        yield from self._knock()

    def check_certificate(self) -> str:
        certificate, now = x509.load_pem_x509_certificate(self.kit.certificate.encode()), datetime.now(UTC)
        start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
        if now < start:
            raise TurnedAwayError(
                f"this machine's clock is wrong: it says {now:%F %R} UTC, before this site's certificate "
                f"was made on {start:%F}"
            )
        if now > end:
            raise TurnedAwayError(
                f"this site's certificate expired on {end:%F} (this machine's clock says {now:%F}); "
                "ask the coordinator to run `fedfraud server renew`, and join with the new kit"
            )
        return f"this site's certificate is valid until {end:%F}"

    def _connect(self) -> socket.socket:
        first = self._first_hop
        connection = http.client.HTTPConnection(*first, timeout=_TIMEOUT)
        if self.proxy:
            connection.set_tunnel(*transport.split_address(self.address), self._login)
        who = f"the proxy {first[0]}" if self.proxy else first[0]
        try:
            connection.connect()
        except socket.gaierror as error:
            raise FedfraudError(f"the host name of {who} is unknown; check its spelling and DNS") from error
        except ConnectionRefusedError as error:
            raise FedfraudError(f"port {first[1]} of {who} is closed; is the service running?") from error
        except TimeoutError as error:
            raise FedfraudError(
                f"{who} does not answer on port {first[1]}; is a firewall in the way?"
            ) from error
        except (OSError, http.client.HTTPException) as error:
            raise FedfraudError(f"{who} cannot be used: {error}") from error
        opened: socket.socket = connection.sock
        return opened

    def _shake_hands(self, connection: socket.socket) -> None:
        host = transport.split_address(self.address)[0]
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=self.kit.authority)
        context.set_alpn_protocols(["h2"])
        try:
            context.wrap_socket(connection, server_hostname=host).close()
        except ssl.SSLCertVerificationError as error:
            problem = "is not this federation's; is something intercepting TLS, or is the address another's?"
            if error.verify_code in _WRONG_NAMES:
                problem = f"does not name {host}; it can be added with `fedfraud server renew --name`"
            elif error.verify_code == _EXPIRED:
                problem = "has expired by this machine's clock; it is renewed with `fedfraud server renew`"
            elif error.verify_code == _NOT_YET_VALID:
                problem = "is not valid yet, so this machine's clock or the coordinator's is wrong"
            raise FedfraudError(f"the coordinator's certificate {problem}") from error
        except OSError as error:
            raise FedfraudError(
                f"{self.address} does not speak TLS as a coordinator would: {error}"
            ) from error

    def _knock(self) -> Iterator[str]:
        with self.channel() as channel:
            try:
                knock = channel.unary_unary(f"/{transport.SERVICE}/{transport.KNOCK}")
                skew = (
                    int.from_bytes(knock(b"", timeout=_TIMEOUT, metadata=self.headers)[:8])
                    - datetime.now(UTC).timestamp()
                )
            except grpc.RpcError as error:
                raise_if_final(error)
                raise FedfraudError(
                    f"the coordinator ends the connection; its clock may be wrong ({error.details()!a})"
                ) from error
        yield "the coordinator knows this site as a member, and speaks its protocol"
        if abs(skew) > _MOST_CLOCK_SKEW:
            raise FedfraudError(
                f"this machine's clock and the coordinator's differ by {abs(skew) / 60:.0f} minutes"
            )
        yield "the clocks agree"
