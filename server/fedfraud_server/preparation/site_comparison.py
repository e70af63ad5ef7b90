"""Warnings of sites whose data is unlike the others'. The coordinator learns how many, and not which."""

import numpy as np

from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import Kind
from fedfraud_common.job import Job
from fedfraud_common.protocol.comparisons import CompareScales, PlaceScales
from fedfraud_server.runtime.progress import Progress
from fedfraud_server.secagg.federation import Federation

_DIFFERENCES = (
    "differs at {} of {} sites by 10 times or more. Is the unit the same?",
    "has the opposite sign at {} of {} sites. Are debits negative there?",
)


def compare_sites(federation: Federation, job: Job, kinds: dict[str, Kind], progress: Progress) -> None:
    names, sites = [name for name, kind in kinds.items() if kind is Kind.NUMBER], len(federation.roster.keys)
    places = federation.sum(PlaceScales(columns=len(names)))["places"]
    found = federation.sum(CompareScales(places=places))
    for place, how in np.argwhere(found["differs"]):
        difference = _DIFFERENCES[how].format(found["differs"][place, how], sites)
        progress.warn(f"Column {names[place]!r} {difference} Such a site's own log names it")
    if (too_recent := int(found["too recent"])) == sites:
        raise FedfraudError(f"a `label_delay` of {job.label_delay:g} leaves no rows to train on at any site")
    if too_recent:
        progress.warn(f"The `label_delay` leaves no rows to train on at {too_recent} of {sites} sites")
