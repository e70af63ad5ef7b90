"""The models, reports and signals that some member has yet to get, kept until it is back."""

import logging
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Literal

from flwr.serverapp import Grid
from pydantic import Field

from fedfraud_common import files, storage
from fedfraud_common.protocol import flower
from fedfraud_common.protocol.messages import Missed, Receipt
from fedfraud_common.protocol.parcels import MissedSignals, Parcel
from fedfraud_common.secagg.roster import Roster
from fedfraud_common.serialization import Record
from fedfraud_server.secagg import preflight
from fedfraud_server.secagg.replies import RefusedError, unpack_reply

log = logging.getLogger("fedfraud.coordinator")

_OUTBOX = "outbox"
_PARCEL_VERSION = 2
"""The first: a stored file of format 1 is one without a checksum."""
_SECONDS_TO_GREET, _SECONDS_TO_ANSWER = 3, 60


class Delivery(Record):
    """outbox/<job>.toml. The packed `Close` lies beside it."""

    format: Literal[1] = 1
    members: Roster
    took_part: tuple[str, ...]
    receipts: dict[str, Receipt] = Field(default_factory=dict)

    def owed(self, roster: Roster) -> list[str]:
        """Those who were members then, still are, and have not signed for the result."""
        staying = dict(self.members.keys.items() & roster.keys.items())
        return sorted(staying.keys() - self.receipts.keys())


class Outbox:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / _OUTBOX

    def _paths(self, job_id: str) -> tuple[Path, Path]:
        return self._folder / f"{job_id}.toml", self._folder / f"{job_id}.close"

    def put(self, job_id: str, close: bytes, members: Roster, took_part: tuple[str, ...]) -> None:
        note, packed = self._paths(job_id)
        files.write(packed, close)
        Delivery(members=members, took_part=took_part).save_toml(note)

    def put_parcels(self, parcels: list[Parcel]) -> None:
        """A later table replaces an earlier one, but a training job's does not replace a refresh's."""
        for parcel in parcels:
            origin = "refresh" if parcel.is_refresh else "training"
            storage.save(parcel, self._folder / f"{parcel.recipient}.{origin}.signals", _PARCEL_VERSION)

    def _parcels(self, names: Collection[str]) -> list[tuple[Path, Parcel]]:
        """Those for these sites, oldest first."""
        paths = (path for path in self._folder.glob("*.signals") if path.name.rsplit(".", 2)[0] in names)
        found = [(path, storage.load(Parcel, path, _PARCEL_VERSION)) for path in paths]
        return sorted(found, key=lambda each: each[1].job_id)

    def deliveries(self) -> dict[str, Delivery]:
        """By job, oldest first."""
        return {path.stem: Delivery.load_toml(path) for path in sorted(self._folder.glob("*.toml"))}

    def close(self, job_id: str) -> bytes:
        return self._paths(job_id)[1].read_bytes()

    def note_receipts(self, job_id: str, receipts: dict[str, Receipt]) -> None:
        path, _ = self._paths(job_id)
        delivery = Delivery.load_toml(path)
        delivery.model_copy(update={"receipts": delivery.receipts | receipts}).save_toml(path)

    def catch_up(
        self, grid: Grid, roster: Roster, connected: Collection[str], is_done: Callable[[str], bool]
    ) -> bool:
        """Hand connected sites what they have missed, and forget what everyone has.

        Say whether a site was too busy to answer, so that it is worth trying again soon.
        """
        done = {job_id: delivery for job_id, delivery in self.deliveries().items() if is_done(job_id)}
        owed = {name for delivery in done.values() for name in delivery.owed(roster) if name in connected}
        parcels = self._parcels(connected)
        owed |= {parcel.recipient for _, parcel in parcels}
        awake = preflight.greet(grid, map(flower.node_id, owed), roster, _SECONDS_TO_GREET)
        ready = {name for name in owed if (site := awake.get(flower.node_id(name))) and site.trusts}
        for path, parcel in parcels:  # Before the models, which score with them.
            if parcel.recipient in ready and _send_parcel(grid, roster, parcel):
                path.unlink()
        for job_id, delivery in done.items():
            waiting = delivery.owed(roster)
            served = [
                name for name in waiting if name in ready and self._send(grid, roster, job_id, delivery, name)
            ]
            if served == waiting:
                for path in self._paths(job_id):
                    path.unlink()
        return len(awake) < len(owed)

    def _send(self, grid: Grid, roster: Roster, job_id: str, delivery: Delivery, name: str) -> bool:
        parts, node = [self.close(job_id)], flower.node_id(name)
        if name not in delivery.took_part:
            parts.insert(0, Missed(roster=roster, receipts=delivery.receipts).pack())
        reply = preflight.ask_each(grid, [node], parts, _SECONDS_TO_ANSWER).get(node, b"")
        try:
            self.note_receipts(job_id, {name: unpack_reply(Receipt, name, reply)})
        except RefusedError as error:
            log.warning("%s has not taken the result of job %s: it %s", name, job_id, error.problems[name])
            return False
        log.info("%s has caught up on job %s", name, job_id)
        return True


def _send_parcel(grid: Grid, roster: Roster, parcel: Parcel) -> bool:
    request, node = MissedSignals(roster=roster, parcel=parcel), flower.node_id(parcel.recipient)
    reply = preflight.ask_each(grid, [node], [request.pack()], _SECONDS_TO_ANSWER).get(node)
    if reply is None or reply.has_error():
        log.warning("%s has not taken the signals of job %s", parcel.recipient, parcel.job_id)
        return False
    log.info("%s has caught up on the signals of job %s", parcel.recipient, parcel.job_id)
    return True
