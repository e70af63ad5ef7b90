"""Losing a site costs new keys and nothing else."""

import pytest
from flwr.app import Error, Message

from fedfraud_client.gate import Gate
from fedfraud_client.training.prepared_table import LabelledColumns
from fedfraud_common.errors import Code
from fedfraud_common.protocol import flower
from fedfraud_common.protocol.messages import Request, Step
from fedfraud_server.grids.base import QueueGrid
from fedfraud_server.grids.in_process import InProcessGrid
from support import Consortium, payments, telephone_graph, thirds

TABLE = payments(900)[["risk", "channel", "fraud"]]
FAMILIES = {
    "grown": {"model": "boost", "trees": 4, "depth": 2, "side_by_side": 2},
    "newton": {"model": "logistic", "rounds": 2},
    "averaged": {"model": "cnn", "rounds": 2},
    "merged": {"model": "forest-merge", "trees": 2, "rounds": 1},
    "graph": {"model": "agnn", "label": "label", "rounds": 2, "hidden": 4},
}


class LosingGrid(InProcessGrid):
    """Loses each site once at each step: in turn before the site hears the request, and after it answers."""

    def __init__(self, app, nodes):
        super().__init__(app, nodes)
        self.steps, self.losses, self.lost = 0, 0, set()

    def send_and_receive(self, messages, *, timeout=None):
        messages = list(messages)
        head = Request.unpack(flower.parts_of(messages[0])[0])
        moment = self.steps if isinstance(head, Step) else head.tag
        due = [each for each in messages if (moment, each.metadata.dst_node_id) not in self.lost]
        if not due:
            self.steps += isinstance(head, Step)
            return list(QueueGrid.send_and_receive(self, messages, timeout=timeout))
        self.lost.add((moment, victim := due[0].metadata.dst_node_id))
        self.losses += 1
        heard = messages if self.losses % 2 else [each for each in messages if each is not due[0]]
        replies = list(QueueGrid.send_and_receive(self, heard, timeout=timeout))
        others = [reply for reply in replies if reply.metadata.src_node_id != victim]
        return [*others, Message(Error(int(Code.BEHIND)), reply_to=due[0])]


@pytest.fixture
def reads(monkeypatch):
    found, read = [], LabelledColumns.__init__
    monkeypatch.setattr(LabelledColumns, "__init__", lambda self, *given: found.append(read(self, *given)))
    return found


def sites_for(family, root):
    consortium = Consortium(root, [] if family == "graph" else thirds(TABLE), allow=["local-trees"])
    for number in range(3 if family == "graph" else 0):
        nodes, edges = telephone_graph(150, number)
        edges.to_csv(path := root / f"edges-{number}.csv", index=False)
        consortium.add(f"operator-{number}", nodes, str(path))
    return consortium


def essence(outcome):
    return outcome.model.predictor.pack(), outcome.model.encoder.pack(), outcome.model.threshold


@pytest.mark.parametrize("family", FAMILIES)
def test_losing_each_site_at_each_step_changes_nothing_and_no_data_is_read_again(tmp_path, reads, family):
    consortium = sites_for(family, tmp_path)
    undisturbed = consortium.train(**FAMILIES[family])
    reads.clear()
    assert essence(consortium.train(LosingGrid, **FAMILIES[family])) == essence(undisturbed)
    assert consortium.grid.losses >= 3 * undisturbed.summary.traffic.round_trips - 2
    assert len(reads) == 3


def test_a_restarted_site_reads_again_while_anothers_export_is_refreshed(tmp_path, reads):
    consortium = sites_for("grown", tmp_path)
    undisturbed, restarted = consortium.train(**FAMILIES["grown"]), flower.node_id("bank-a")

    class Restarting(InProcessGrid):
        trips = 0

        def send_and_receive(self, messages, *, timeout=None):
            self.trips += 1
            if self.trips == undisturbed.summary.traffic.round_trips - 6:
                consortium.gates[restarted] = Gate(consortium.sites["bank-a"])
                (tmp_path / "bank-b.csv").write_text(TABLE[:500].to_csv(index=False))
            return list(super().send_and_receive(messages, timeout=timeout))

    reads.clear()
    assert essence(consortium.train(Restarting, **FAMILIES["grown"])) == essence(undisturbed)
    assert len(reads) == 4
