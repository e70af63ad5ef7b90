"""The coordinator's side of sharing signals: it adds up a padded sum, and hands the total back."""

from fedfraud_common.errors import FedfraudError
from fedfraud_common.limits import MAX_SIGNALS
from fedfraud_common.protocol.signal_sums import (
    COUNT_NOISE,
    ConfirmSignals,
    CountSignals,
    Part,
    SignalTotal,
    SumSignals,
)
from fedfraud_server.runtime.progress import Progress
from fedfraud_server.secagg.federation import Federation


def share_signals(federation: Federation, progress: Progress) -> None:
    """Afterwards every site holds the table."""
    entries = max(0, round(float(federation.sum(CountSignals())["entries"])))
    if (room := entries + 8 * COUNT_NOISE) > MAX_SIGNALS:
        raise FedfraudError(
            f"the sites have frauds at about {entries:,} pairs of a key and a day, and the limit is "
            f"{MAX_SIGNALS:,}; give `train_from` or `train_days`, or fewer `signals`"
        )
    for part in Part.all_for(room):
        federation.tell(SignalTotal(part=part, padded=federation.sum(SumSignals(part=part))["padded"]))
    if federation.sum(ConfirmSignals())["sites"] != len(federation.roster.names):
        raise FedfraudError(
            "the sites cannot read the sum of their signals, so each keeps the table that it had. Submit "
            "the job with another `seed`; if that fails too, a member sends a wrong sum"
        )
    progress.note(f"The sites have shared their frauds at about {entries:,} pairs of a key and a day")
