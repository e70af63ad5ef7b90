"""The totals that the coordinator has shown to be true, and what must follow from them before training."""

from dataclasses import dataclass

from fedfraud_common.features.schema import Feature
from fedfraud_common.limits import MIN_COHORT
from fedfraud_common.protocol.bins import CountBins
from fedfraud_common.protocol.layout import Sums
from fedfraud_common.protocol.questions import CountHolders, CountRows, Question, SplitRows, Totals, UseSchema
from fedfraud_common.serialization import MalformedError


@dataclass
class Evidence:
    """About one split of the rows."""

    split: SplitRows
    totals: Totals | None = None
    holders: int = 0
    features: tuple[Feature, ...] = ()

    def add(self, question: Question, total: Sums) -> None:
        match question:
            case CountRows():
                self.totals = Totals.of(total, self.split)
            case CountHolders():
                self.holders = int(total["sites"].min())
            case CountBins():
                self.features = tuple(feature for feature, _ in question.firm_features(total))

    def require_for(self, fact: UseSchema, sites: int) -> None:
        """Or a coordinator could train or validate on one row, or make a bin of it."""
        totals = self.totals
        if not (totals and totals.trains and (totals.rows, totals.frauds) == (fact.rows, fact.frauds)):
            raise MalformedError("the training rows are not shown to be enough")
        if self.split.validates and not totals.validates:
            raise MalformedError("the validation rows are not shown to be enough")
        if self.split.validate_during and self.holders < min(MIN_COHORT, sites):
            raise MalformedError("too few sites are shown to have rows on each side of the cutoff")
        told, shown = ([each.model_dump() for each in side] for side in (fact.agreed.features, self.features))
        if told != shown:
            raise MalformedError("the features' bins are not shown to hold enough cards")
