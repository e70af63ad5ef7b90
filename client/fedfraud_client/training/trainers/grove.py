"""Some trees that grow side by side at a site, a batch of open nodes at a time.

Every site holds the same trees, as each draws the same candidates from the sites' secret and hears the
same verdicts. Only their rows differ.
"""

from functools import cached_property

import numpy as np

from fedfraud_client.training.rows import Secrets
from fedfraud_client.training.trainers import grove_kernels as kernels
from fedfraud_client.training.trainers.gradient_sampling import Sample
from fedfraud_common import parallel
from fedfraud_common.arrays import Array, Bytes, Floats, Ints, Keys
from fedfraud_common.features.schema import Schema
from fedfraud_common.job import GrownJob
from fedfraud_common.limits import MAX_NODES, MIN_ROWS
from fedfraud_common.predictors.trees import LEAF, MASK_BYTES, Trees
from fedfraud_common.protocol.candidates import NO_SPLIT, Plan, Verdicts
from fedfraud_common.protocol.layout import Terms
from fedfraud_common.secagg.secret import Secret
from fedfraud_common.serialization import MalformedError

_WORK_WORTH_A_THREAD = 1_000_000
_FIRST_ROOM = 64
"""Nodes a tree: enough for depth 5. Deeper trees make more as they grow."""


def describe_features(schema: Schema, plan: Plan) -> kernels.Features:
    is_category = np.array([feature.view == "category" for feature in schema.features])
    median_bins = [
        0 if feature.has_gaps else int((feature.bin_starts <= feature.center).sum())
        for feature in schema.features
    ]
    orders = is_category.cumsum() * is_category
    return kernels.Features(
        plan.first_cuts, plan.spans, plan.cuts, schema.widths, np.where(is_category, -1, median_bins), orders
    )


class _Draw:
    """One batch's candidates, and the code that lets a site trust the row counts of a chosen one.

    The code is a secret linear function of the two counts, under a one-time pad. It survives the sum.
    """

    def __init__(self, secret: Secret, batch: kernels.Batch, plan: Plan) -> None:
        self.batch, self._plan, self._code = batch, plan, secret.derive("count code")
        first, second = self._pads(np.array([-1, -2])).tolist()
        self.factors = (first | 1, second | 1 << plan.count_bits)

    def _pads(self, places: Ints) -> Ints:
        return self._code.words_at(places).view(np.int64) << 2 * self._plan.count_bits

    @cached_property
    def pads(self) -> Ints:
        return self._pads(np.arange(self.batch.candidates.size).reshape(self.batch.candidates.shape))

    def are_true(self, nodes: Ints, places: Ints, words: Ints) -> bool:
        bits = self._plan.count_bits
        first, second = words & (1 << bits) - 1, words >> bits & (1 << bits) - 1
        pads = self._pads(nodes * self._plan.slots + places)
        return bool((first * self.factors[0] + second * self.factors[1] + pads == words).all())


class Grove:
    def __init__(
        self,
        job: GrownJob,
        plan: Plan,
        features: kernels.Features,
        sample: Sample,
        members: tuple[Keys, Ints],
        secrets: Secrets,
    ) -> None:
        """`members` are from `enlist`. `secrets.shared` must depend on every earlier verdict."""
        self._job, self._plan, self._features, self._sample = job, plan, features, sample
        self._members, starts = members
        self._leads, self.secret = secrets.leads, secrets.shared
        self._trees = self._made = trees = len(starts) - 1
        room = trees * _FIRST_ROOM
        self._nodes = np.zeros(room, kernels.NODE)
        roots = self._nodes[:trees]
        roots["tree"] = self._queue = np.arange(trees)
        roots["start"], roots["stop"] = starts[:-1], starts[1:]
        roots["feature"], roots["left"], roots["kept"] = LEAF, LEAF, -1
        self._right_bins, self._values = np.zeros((room, MASK_BYTES), np.uint8), np.zeros(room, np.float32)
        self._orders = self._draw_orders()
        shares_columns = job.columns_by_tree or plan.columns == len(features.widths)
        self._tree_columns = self._deal_columns() if shares_columns else None
        self._none = np.empty((0, np.sort(features.widths)[-plan.columns :].sum(), 3), np.int64)
        self._histograms = self._parents = self._none
        self._first_kept = 0
        self.is_untouched = True
        self._draw: _Draw | None = None

    @property
    def is_grown(self) -> bool:
        return not len(self._queue)

    def _draw_orders(self) -> Bytes:
        """Each tree lines a category's codes up at random: lined up by their gradients, noise would win."""
        widths = self._features.widths[self._features.orders > 0]
        orders = np.tile(np.arange(256, dtype=np.uint8), (self._trees, 1 + len(widths), 1))
        if len(widths):
            shape = (self._trees, len(widths), widths.max())
            luck = self.secret.derive("orders").stream(int(np.prod(shape))).reshape(shape).astype(np.int64)
            luck += (np.arange(shape[2]) >= widths[:, None]) << 32
            orders[:, 1:, : shape[2]] = luck.argsort(kind="stable")
        return orders

    def _deal_columns(self) -> Ints:
        """From shuffled decks, so that trees side by side share out the features between them."""
        features, width = len(self._features.widths), self._plan.columns
        hands = -(-features // width)
        luck = self.secret.derive("columns").stream(-(-self._trees // hands) * features)
        decks = luck.reshape(-1, features).argsort(kind="stable")
        return np.sort(decks.take(np.arange(hands * width), axis=1, mode="wrap").reshape(-1, width))

    def _drawn(self) -> _Draw:
        if self._draw is None:
            plan, nodes = self._plan, self._queue[: self._plan.nodes_a_question]
            if self._tree_columns is None:
                luck = self.secret.derive("columns").stream(len(nodes) * plan.columns)
                columns = kernels.draw_columns(luck.reshape(len(nodes), -1), len(self._features.widths))
            else:
                columns = self._tree_columns[self._nodes["tree"][nodes]]
            luck = self.secret.derive("candidates").stream(len(nodes) * (plan.slots + plan.columns))
            candidates = kernels.draw_candidates(luck.reshape(len(nodes), -1), columns, self._features)
            self._draw = _Draw(self.secret, kernels.Batch(nodes, columns, candidates), plan)
        return self._draw

    def sum_candidates(self) -> Terms:
        draw = self._drawn()
        count, slots = draw.batch.candidates.shape
        sums, rows = np.zeros((2, count, slots + 1), np.int64), np.zeros((count, slots), np.int64)
        # Subtraction needs a parent and its children to share columns.
        deepest = 0 if self._tree_columns is None else self._job.depth - 1
        keeping = kernels.number_histograms(draw.batch.nodes, self._nodes, deepest, self._first_kept)
        self._histograms = np.empty((keeping, *self._none.shape[1:]), np.int64)
        held = self._nodes, self._members, self._sample, self._features, self._orders
        kept = self._parents, self._histograms, self._first_kept

        def add_up(some: slice) -> None:
            count_word = MIN_ROWS, *draw.factors
            kernels.sum_candidates(draw.batch, some.start, some.stop, *held, *kept, count_word, sums, rows)

        threads = min(parallel.CORES, 1 + len(self._members) * self._plan.columns // _WORK_WORTH_A_THREAD)
        parallel.each(add_up, parallel.chunks(count, -(-count // threads)))
        return {"gradients": sums[0], "hessians": sums[1], "rows": rows + draw.pads if self._leads else rows}

    def apply(self, verdicts: Verdicts, leaf_values: Floats) -> None:
        draw = self._drawn()
        splits = self._checked_splits(verdicts, draw)
        if (needed := self._made + 2 * splits) > len(self._nodes):
            self._nodes, self._right_bins, self._values = (
                _lengthened(array, 2 * needed) for array in (self._nodes, self._right_bins, self._values)
            )
        opened = kernels.apply_verdicts(
            draw.batch,
            verdicts.places,
            leaf_values,
            verdicts.grows,
            self._made,
            self._nodes,
            self._right_bins,
            self._values,
            self._members,
            self._sample.bins,
            self._features,
            self._orders,
        )
        self._made, self.is_untouched = needed, False
        self._first_kept += len(self._histograms)
        self._queue = np.concatenate([self._queue[len(verdicts.places) :], opened])
        self._parents, self._histograms, self._draw = self._histograms, self._none, None
        self.secret = self.secret.derive("verdicts", verdicts.meaning())

    def _checked_splits(self, verdicts: Verdicts, draw: _Draw) -> int:
        places = verdicts.places
        if (
            len(places) != len(draw.batch.nodes)
            or places.min() < NO_SPLIT
            or places.max() >= self._plan.slots
        ):
            raise MalformedError("the verdicts are not on the open nodes' candidates")
        split = np.flatnonzero(places != NO_SPLIT)
        proofs = verdicts.proofs[split]
        enough = (self._plan.smaller_side(proofs) >= MIN_ROWS).all()
        if not (enough and draw.are_true(split, places[split], proofs)):
            raise MalformedError(f"a split is not shown to leave {MIN_ROWS} rows on each side")
        deepest = self._nodes["depth"][draw.batch.nodes] + 1 >= self._job.depth
        if verdicts.grows[deepest].any() or self._made + 2 * len(split) > MAX_NODES:
            raise MalformedError("the trees would grow past the job's depth, or the limit on nodes")
        return len(split)

    def trees(self) -> Trees:
        nodes = self._nodes[: self._made]
        order = np.argsort(nodes["tree"], kind="stable")
        places = np.full(len(nodes) + 1, LEAF)  # The last entry maps LEAF to itself.
        places[order] = np.arange(len(nodes))
        return Trees(
            leaves=self._job.leaves,
            bounds=np.append(places[: self._trees], len(nodes)),
            feature=nodes["feature"][order],
            left=places[nodes["left"][order]],
            right_bins=self._right_bins[order],
            value=self._values[order],
        )


def _lengthened(array: Array, length: int) -> Array:
    longer = np.zeros((length, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer
