"""Sealing a job's signal table for a member that was away, and opening one that another has sealed.

The table is encrypted to the member's identity key by HPKE (RFC 9180), and signed by the sender.
"""

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke

from fedfraud_client.site import Site
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.features.signals import SignalTable
from fedfraud_common.protocol.messages import Open
from fedfraud_common.protocol.parcels import MissedSignals, Parcel
from fedfraud_common.secagg import identity
from fedfraud_common.secagg.masking import digest
from fedfraud_common.serialization import MalformedError

_SUITE = hpke.Suite(hpke.KEM.P256, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
_LEAST_BYTES = 2**16


def seal(site: Site, opening: Open, table: SignalTable | None, recipient: str) -> Parcel:
    """The gate has checked the opening's absent members against the pinned roster."""
    if table is None or opening.absent is None or recipient not in opening.absent.keys:
        raise MalformedError("there is no signal table, or no such absent member")
    address = _address(opening.job_id, opening.job.signals_only, site.name, recipient)
    sealed = _SUITE.encrypt(
        _padded(table.pack()), identity.public_key(opening.members.keys[recipient]), address
    )
    return Parcel(
        job_id=opening.job_id,
        is_refresh=opening.job.signals_only,
        sender=site.name,
        recipient=recipient,
        sealed=np.frombuffer(sealed, np.uint8),
        signature=identity.sign(site.key, digest(address, sealed)),
    )


def receive(site: Site, missed: MissedSignals) -> None:
    """Store the table, if this site shares signals and a trusted member has sealed it for this site."""
    parcel, sealed = missed.parcel, missed.parcel.sealed.tobytes()
    site.policy().require("signals")
    site.admit(missed.roster, pin=True)
    address = _address(parcel.job_id, parcel.is_refresh, parcel.sender, site.name)
    if not identity.is_signed(
        missed.roster.keys.get(parcel.sender, ""), digest(address, sealed), parcel.signature
    ):
        raise SiteError(Code.FORGED_KEY, "no member has signed the missed signals for this site")
    try:
        padded = _SUITE.decrypt(sealed, site.key, address)
    except InvalidTag as error:
        raise SiteError(Code.FORGED_KEY, "the missed signals are sealed for another key") from error
    table = SignalTable.unpack(padded.rstrip(b"\0")[:-1])
    site.keep_signals(table, is_refresh=parcel.is_refresh, was_missed=True)


def _padded(packed: bytes) -> bytes:
    """To a power of two, or the parcel's length would count the frauds exactly."""
    return (packed + b"\1").ljust(max(_LEAST_BYTES, 2 ** len(packed).bit_length()), b"\0")


def _address(job_id: str, is_refresh: bool, sender: str, recipient: str) -> bytes:
    return digest(
        b"fedfraud signals", *(str(part).encode() for part in (job_id, is_refresh, sender, recipient))
    )
