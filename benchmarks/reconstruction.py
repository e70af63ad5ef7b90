"""How many training frauds can be rebuilt from all that the coordinator receives in a default ULB job.

The control is the same job grown from exact histograms, with every cut and no noise. One site holds all the
rows here: a simulation's totals are the same for any number.

Joining    A cell that holds one row shows that row's gradient and Hessian. They are the same in every
           column and in all trees that grow side by side, so such cells join into a record.
           Empty cells rule bins out, and records of different rounds that agree are merged.
Placing    The attacker also has the finished model, the held-out frauds as similar rows, and for nothing
           which node of the model each total is of. A lone fraud in a node lies within that node's box.
           Boxes that meet are taken for one fraud, and the most fitting similar fraud is moved into them.
"""

from collections import defaultdict
from unittest.mock import patch

import numpy as np

import fedfraud
from fedfraud.simulation.sites import SimulatedSite
from fedfraud_client.data.source import open_table
from fedfraud_client.training.trainers import grove_kernels
from fedfraud_client.training.trainers.grove import Grove
from fedfraud_common.protocol.candidates import SumCandidates
from fedfraud_server.secagg.federation import Federation
from harness import ulb

SHAPE = (30, 65)
"""Of a box: for each column, the bins in which a row may lie."""


class Recording:
    """For each group of trees: the gradient, Hessian and box of each cell or side that holds one row."""

    def __init__(self, is_control):
        self.is_control = is_control
        self.exact, self.received = defaultdict(list), defaultdict(list)
        self.group = 0
        self.site_sum, self.total = Grove.sum_candidates, Federation.sum

    def at_the_site(self, grove):
        terms = self.site_sum(grove)
        self.group += grove.is_untouched
        self.grove, batch = grove, grove._drawn().batch
        for columns, histogram in (
            zip(batch.columns, grove._histograms, strict=True) if self.is_control else ()
        ):
            starts = np.cumulative_sum(grove._features.widths[columns], include_initial=True)
            cells = histogram[: starts[-1]]
            lone = cells[:, 2] == 1
            for gradient, hessian, _ in np.unique(cells[lone & (cells[:, 0] < 0)], axis=0):
                own = lone & (cells[:, 0] == gradient) & (cells[:, 1] == hessian)
                box = np.ones(SHAPE, bool)
                for column, start, stop in zip(columns, starts, starts[1:], strict=False):
                    box[column] = False
                    box[column, : stop - start] = (
                        own[start:stop] if own[start:stop].any() else cells[start:stop, 2] > 1
                    )
                self.exact[self.group].append((gradient, hessian, box))
        return terms

    def at_the_coordinator(self, federation, question, cohort=None):
        total = self.total(federation, question, cohort)
        if isinstance(question, SumCandidates) and not self.is_control:
            bits, sums = (
                self.grove._plan.count_bits,
                np.stack([total["gradients"], total["hessians"]], axis=2),
            )
            for side, values in enumerate((sums[:, :-1], sums[:, -1:] - sums[:, :-1])):
                for node, slot in np.argwhere((total["rows"] >> side * bits) % 2**bits == 1):
                    self.received[self.group].append((*values[node, slot], self.box_of(node)))
        return total

    def box_of(self, place):
        """The bins that can reach a node."""
        grove, box = self.grove, np.ones(SHAPE, bool)
        node = grove._drawn().batch.nodes[place]
        while grove._nodes["depth"][node]:
            parent = grove._nodes[number := grove._nodes["parent"][node]]
            right = np.unpackbits(grove._right_bins[number], bitorder="little")[: SHAPE[1]]
            box[parent["feature"]] &= right == (node != parent["left"])
            node = number
        return box


def known_bins(boxes):
    """-1 for a column that has more than one bin left."""
    return np.where(boxes.sum(axis=-1) == 1, boxes.argmax(axis=-1), -1)


def joined(groups):
    by_terms = defaultdict(lambda: np.ones(SHAPE, bool))
    for group, cells in groups.items():
        for gradient, hessian, box in cells:
            if gradient < 0:
                by_terms[group, gradient, hessian] &= box
    boxes = [box for box in by_terms.values() if box.any(axis=1).all()]  # Else two rows share their terms.
    boxes, count = np.array(sorted(boxes, key=np.sum)), 0
    known = known_bins(boxes)
    for box, own in zip(boxes.copy(), known.copy(), strict=True):
        overlaps = ((known[:count] == own) & (own >= 0)).sum(axis=1)
        alike = (other for other in np.argsort(-overlaps)[:3] if overlaps[other] >= 4)
        place = next((other for other in alike if (boxes[other] & box).any(axis=1).all()), count)
        boxes[place] = box if place == count else boxes[place] & box
        known[place], count = known_bins(boxes[place]), max(count, place + 1)
    return known[:count]


def placed(groups, similar):
    for cells in groups.values():
        boxes = []
        for box in sorted((box for gradient, _, box in cells if gradient < -0.5), key=np.sum):
            if (
                other := next((each for each in boxes if (each & box)[:, 1:].any(axis=1).all()), None)
            ) is None:
                boxes.append(box.copy())
            else:
                other &= box
        for box in boxes:
            nearest = similar[box[np.arange(SHAPE[0]), similar].sum(axis=1).argmax()]
            yield np.where(box, np.abs(np.arange(SHAPE[1]) - nearest[:, None]), SHAPE[1]).argmin(axis=1)


def report(name, records, frauds):
    right = np.zeros(len(frauds), int)
    for record in records:
        matches = (frauds == record).sum(axis=1)
        best = matches == matches.max()  # A record stands for one row, and for that row's copies.
        best &= (frauds == frauds[matches.argmax()]).all(axis=1)
        right[best] = np.maximum(right[best], matches.max())
    whole, most = (right == frauds.shape[1]).mean(), (right >= 20).mean()
    print(f"  {name:40} {len(records):7,} records; on all columns {whole:4.0%}, on 20 or more {most:4.0%}")


def keep_every_histogram(batch, nodes, deepest, first):
    """A site keeps only those that it needs, and the control needs them all."""
    nodes["kept"][batch] = first + np.arange(len(batch))
    return len(batch)


def recorded(train, seed, is_control):
    seen, settings = Recording(is_control), {"cuts": 255} if is_control else {}
    with (
        patch.object(Grove, "sum_candidates", lambda grove: seen.at_the_site(grove)),
        patch.object(grove_kernels, "number_histograms", keep_every_histogram),
        patch.object(Federation, "sum", lambda *given: seen.at_the_coordinator(*given)),
        patch.object(SimulatedSite, "noise_share", lambda site, roster: float(not is_control)),
    ):
        return seen, fedfraud.simulate(train, "Class", sites=1, seed=seed, **settings).model.model.encoder


def frauds_of(table, schema):
    return schema.bins(schema.values(open_table(table[table.Class == 1]).read(schema.kinds))).T.astype(int)


def main(seed):
    train, test = ulb(seed)
    print(f"Seed {seed}: {train.Class.sum()} frauds at the sites, of which about a tenth only validate")
    seen, schema = recorded(train, seed, is_control=True)
    report("joining, exact histograms (control)", joined(seen.exact), frauds_of(train, schema))

    seen, schema = recorded(train, seed, is_control=False)
    frauds, similar = frauds_of(train, schema), frauds_of(test, schema)
    similar = similar[[not (frauds == row).all(axis=1).any() for row in similar]]  # ULB repeats some rows.
    report("joining, what is received", joined(seen.received), frauds)
    report("placing, what is received", list(placed(seen.received, similar)), frauds)
    report("the similar frauds, with no job at all", similar, frauds)


if __name__ == "__main__":
    for seed in range(3):
        main(seed)
