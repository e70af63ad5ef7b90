"""`client trust` and `client approve`: what is shown to the person who decides."""

import json
from collections.abc import Mapping

from fedfraud.cli.display import printable
from fedfraud_client.folder import SiteFolder
from fedfraud_common.errors import FedfraudError
from fedfraud_common.limits import MIN_COHORT


def trust(site: SiteFolder, fingerprint: str | None) -> None:
    pinned, proposed = site.enrolment.roster(), site.enrolment.proposed()
    if pinned:
        print(f"The pinned roster is {pinned.fingerprint}: {', '.join(pinned.names)}.")
    if proposed:
        changes = proposed.changes_from(pinned)
        print("\n  ".join([f"The coordinator shows the roster {proposed.fingerprint}, in which:", *changes]))
        if pinned and len(changes) < MIN_COHORT:
            print("Note: totals from before and after differ by just these sites, and show their counts.")
    if fingerprint is not None:
        trusted = site.trust(fingerprint)
        print(
            "That roster is trusted." if trusted else "Only the roster with that fingerprint will be pinned."
        )
    elif proposed:
        raise FedfraudError(
            "nothing was accepted. Compare the fingerprint with the other members over another channel, "
            f"then run `fedfraud client trust {site.path} --fingerprint FINGERPRINT`"
        )
    elif pinned:
        print("No other roster is waiting.")
    else:
        print("No roster is pinned, and the coordinator has shown none yet. Give --fingerprint to name one.")


def approve(site: SiteFolder, job_id: str | None) -> None:
    waiting = {name: note for name, note in site.notes.waiting().items() if job_id in (None, name)}
    for name, note in waiting.items():
        print(f"Job {name}, with {', '.join(note.roster.names)}:\n{settings_text(note.settings or {})}\n")
    if job_id is not None:
        site.approve(job_id)
        print(f"Approved job {job_id}.")
    else:
        print(f"To let one run: fedfraud client approve {site.path} JOB" if waiting else "No job is waiting.")


def settings_text(settings: Mapping[str, object]) -> str:
    lines = (
        f"  {key} = {json.dumps(value, ensure_ascii=False)}"
        for key, value in settings.items()
        if value is not None
    )
    return printable("\n".join(lines))
