"""Finding a site whose units or signs are not the others', without the coordinator seeing any site's.

The sites add up where their columns lie on a coarse public scale, under a pad from their own secret. The
coordinator can only pass that total back. Each site then reads it, and says whether it is the odd one.
"""

from fedfraud_common.protocol.layout import Layout, Scope, Segment
from fedfraud_common.protocol.questions import Question
from fedfraud_common.serialization import IntsField

MAGNITUDES = 48
"""Half powers of ten, round and round."""
PLACES = MAGNITUDES + 2
"""The last two are for a column that is all positive, and all negative."""


class PlaceScales(Question, tag="place-scales"):
    """For each number column, 1 at its median's magnitude and 1 at its sign. One site adds the pad."""

    columns: int

    def layout(self, scope: Scope) -> Layout:
        return Layout(Segment("places", (self.columns, PLACES)))


class CompareScales(Question, tag="compare-scales"):
    """For each number column, 1 if this site's magnitude is far from most others', and 1 if its sign is the
    opposite. Lastly 1 if `label_delay` leaves it no row to train on."""

    places: IntsField

    def layout(self, scope: Scope) -> Layout:
        return Layout(Segment("differs", (len(self.places), 2)), Segment("too recent"))
