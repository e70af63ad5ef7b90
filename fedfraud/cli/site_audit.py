"""`client audit`: what has left a site, from its verified log."""

from collections import Counter

from fedfraud.cli.display import printable, show_table
from fedfraud.cli.site_decisions import settings_text
from fedfraud_client.audit import AuditLog, Entry


def show_audit(log: AuditLog, job: str | None, kept_head: str | None, as_json: bool) -> None:
    replies: Counter[tuple[str, str]] = Counter()
    sizes: Counter[tuple[str, str]] = Counter()
    entries, head = 0, None
    for entry, head in log.verified(kept_head):  # noqa: B007 - the last hash is shown below
        entries += 1
        if job not in (None, entry.job):
            continue
        if as_json:
            print(entry.line())
        elif job:
            _show_entry(entry)
        what = f"{entry.reply}: {', '.join(entry.codes)}" if entry.codes else entry.reply
        key = (entry.job or "(between jobs)", what)
        replies[key] += 1
        sizes[key] += entry.reply_bytes
    if as_json:
        return
    rows = ([*key, f"{replies[key]:,}", f"{sizes[key]:,}"] for key in replies)
    show_table(["Job", "What left", "Replies", "Bytes"], rows)
    print(
        f"\nThe chain of {entries:,} entries is whole. Its last hash is {head}."
        if head
        else "\nThe log is empty."
    )
    if kept_head:
        print("It holds the head that you gave, so no line up to that one has changed.")


def _show_entry(entry: Entry) -> None:
    print(
        printable(f"{entry.time}  {' + '.join(entry.asked)}  ->  {entry.reply}, {entry.reply_bytes:,} bytes")
    )
    if entry.settings:
        print(settings_text({"members": entry.members, **entry.settings}))
