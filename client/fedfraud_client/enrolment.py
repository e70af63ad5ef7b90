"""Whom a site trusts: the authority of its kit, and the roster of members that it has pinned."""

import logging
from pathlib import Path

from cryptography import x509

from fedfraud_common import files
from fedfraud_common.errors import Code, FedfraudError, SiteError
from fedfraud_common.protocol.transport import Kit
from fedfraud_common.secagg import identity
from fedfraud_common.secagg.roster import Roster

KIT = "kit.toml"
ROSTER, PROPOSED_ROSTER, EXPECTED_ROSTER = "roster.toml", "roster.proposed.toml", "roster.fingerprint"


def authority_fingerprint(kit: Kit) -> str:
    return identity.fingerprint_of(x509.load_pem_x509_certificate(kit.authority.encode()))


class Enrolment:
    def __init__(self, folder: Path, name: str, key: identity.PrivateKey, log: logging.Logger) -> None:
        self._folder = folder
        self._name = name
        self._key = key
        self._log = log

    @property
    def has_joined(self) -> bool:
        return (self._folder / KIT).exists()

    def kit(self) -> Kit:
        if not self.has_joined:
            raise FedfraudError(f"{self._name} has not joined a coordinator; run `fedfraud client join`")
        return Kit.load_toml(self._folder / KIT)

    def join(self, path: Path, fingerprint: str | None = None, *, replace_authority: bool = False) -> Kit:
        """Install a kit. `fingerprint` is its authority's, as heard over another channel."""
        kit = self._read_kit(path)
        offered = authority_fingerprint(kit)
        if fingerprint is not None and identity.read_fingerprint(fingerprint) != offered:
            raise FedfraudError(
                f"{path} is from the authority {offered}, not from {fingerprint}; "
                "do not use it, and ask the coordinator where it came from"
            )
        if (
            self.has_joined
            and not replace_authority
            and (held := authority_fingerprint(self.kit())) != offered
        ):
            raise FedfraudError(
                f"{path} is from the authority {offered}, and this site trusts {held}. If the coordinator "
                "confirms over another channel that it has a new one, add --replace-authority"
            )
        kit.save_toml(self._folder / KIT, private=True)
        return kit

    def _read_kit(self, path: Path) -> Kit:
        kit = Kit.load_toml(path)
        try:
            authority = x509.load_pem_x509_certificate(kit.authority.encode())
            certificate = x509.load_pem_x509_certificate(kit.certificate.encode())
            certificate.verify_directly_issued_by(authority)
            holder, key = identity.common_name(certificate), identity.public_text(certificate)
            identity.public_text(authority)
        except Exception as error:  # `cryptography` raises three unrelated types here.
            raise FedfraudError(f"{path} is damaged; ask the coordinator for a new kit") from error
        if holder != self._name or key != identity.public_text(self._key):
            raise FedfraudError(f"{path} was made for {holder!r} and another key, not for this site")
        # TLS would trust every certificate in the text, and the fingerprint is of the first alone.
        return kit.model_copy(update={"authority": authority.public_bytes(identity.PEM).decode()})

    def roster(self) -> Roster | None:
        return self._load(ROSTER)

    def proposed(self) -> Roster | None:
        """The roster that the coordinator last showed, unless it is the pinned one."""
        return self._load(PROPOSED_ROSTER)

    def _load(self, name: str) -> Roster | None:
        return Roster.load_toml(self._folder / name) if (self._folder / name).exists() else None

    def admit(self, roster: Roster, *, pin: bool) -> None:
        """Raise unless the roster is trusted. A site that has been told of none trusts its first job's."""
        pinned, path = self.roster(), self._folder / EXPECTED_ROSTER
        expected = path.read_text() if path.exists() else None
        if pinned == roster:
            (self._folder / PROPOSED_ROSTER).unlink(missing_ok=True)
        elif pinned is None and (roster.fingerprint == expected if expected else pin):
            self._pin(roster)
        else:
            if roster != self.proposed():
                roster.save_toml(self._folder / PROPOSED_ROSTER, private=True)
            if pinned or expected:
                raise SiteError(
                    Code.ROSTER_CHANGED,
                    f"the roster is not the trusted one ({'; '.join(roster.changes_from(pinned))}). "
                    f"See `fedfraud client trust {self._folder}`",
                )

    def trust(self, fingerprint: str) -> Roster | None:
        """Pin the roster with this fingerprint. None if it is yet to be shown, and will be pinned then."""
        wanted, pinned, proposed = identity.read_fingerprint(fingerprint), self.roster(), self.proposed()
        if pinned and pinned.fingerprint == wanted:
            return pinned
        if proposed and proposed.fingerprint == wanted:
            self._pin(proposed)
            return proposed
        if pinned is None:
            files.write(self._folder / EXPECTED_ROSTER, wanted, private=True)
        if shown := proposed or pinned:
            raise FedfraudError(
                f"the roster that the coordinator last showed is {shown.fingerprint}, not {wanted}, "
                "so nothing was accepted; is this site running and connected?"
            )
        return None

    def _pin(self, roster: Roster) -> None:
        roster.save_toml(self._folder / ROSTER, private=True)
        for name in (PROPOSED_ROSTER, EXPECTED_ROSTER):
            (self._folder / name).unlink(missing_ok=True)
        self._log.info("Pinned the roster %s: %s", roster.fingerprint, ", ".join(roster.names))
