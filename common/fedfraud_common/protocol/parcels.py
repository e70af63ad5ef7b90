"""A signal table on its way to a member that was away, through a coordinator that cannot read it."""

from pydantic import Field

from fedfraud_common.protocol.messages import JobId, Request
from fedfraud_common.secagg.roster import Roster, SiteName
from fedfraud_common.serialization import BytesField, Record


class Parcel(Record, tag="parcel"):
    job_id: JobId
    is_refresh: bool
    sender: SiteName
    recipient: SiteName
    sealed: BytesField
    signature: str = Field(max_length=160)


class SealSignals(Request, tag="seal-signals"):
    """Asks a site in an open job for a `Parcel`, after any facts that it has yet to hear."""

    recipient: SiteName


class MissedSignals(Request, tag="missed-signals"):
    roster: Roster
    parcel: Parcel
