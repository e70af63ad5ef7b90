"""Tables that describe a site."""

from collections.abc import Iterable

from fedfraud.cli.display import show_table
from fedfraud_client.data.screening import Verdict
from fedfraud_client.policy import Policy
from fedfraud_common.columns import Kind

_TREATMENT = {
    Kind.NUMBER: "number",
    Kind.CATEGORY: "category",
    Kind.TIME: "time: its hour and weekday",
    Kind.EMPTY: "empty here",
}


def show_columns(verdicts: Iterable[Verdict], policy: Policy) -> None:
    def treatment(verdict: Verdict) -> str:
        if policy.listed(verdict.name):
            doubt = f", though it looks like {verdict.withheld_as}" if verdict.withheld_as else ""
            return _TREATMENT[verdict.kind] + doubt
        return f"left out: looks like {verdict.withheld_as}" if verdict.withheld_as else "left out"

    show_table(["Column", "Treated as"], ([verdict.name, treatment(verdict)] for verdict in verdicts))
