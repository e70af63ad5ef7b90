"""In a private job, no row has a say in how another is read."""

import re

import numpy as np
import pytest

from fedfraud_client.data.source import Reading, SiteData
from fedfraud_client.folder import SETTINGS
from fedfraud_common.errors import FedfraudError, SiteError
from fedfraud_common.features.columns import BINARY, Kind, Labelling
from support import Consortium, payments, thirds


@pytest.mark.parametrize(
    ("kind", "declared", "cells", "odd"),
    [
        (Kind.NUMBER, {"decimal": "."}, ["1.100", "2.250"], "1,5"),
        (Kind.NUMBER, {}, ["1.100", "2.250"], "1,5"),
        (Kind.NUMBER, {"decimal": ","}, ["1,100", "2,250"], "1.5"),
        (Kind.TIME, {"date_order": "mdy"}, ["01/02/2026", "03/04/2026"], "25/01/2026"),
        (Kind.TIME, {}, ["01/02/2026", "01/14/2026"], "25/01/2026"),
        (Kind.LABEL, {}, ["none", "fraud"], "ok"),
    ],
)
def test_one_more_row_is_refused_or_leaves_the_others_as_they_were(tmp_path, kind, declared, cells, odd):
    labelling = Labelling("fraud") if kind is Kind.LABEL else BINARY

    def others(column, literally):
        (path := tmp_path / "rows.csv").write_text("id\tx\n" + "".join(f"a\t{cell}\n" for cell in column))
        data = SiteData(path, None, Reading(**declared))
        try:
            return tuple((data.literally() if literally else data).read({"x": kind}, labelling)["x"][:2])
        except SiteError:
            return None

    assert len({others(cells, True), others([*cells, odd], True)} - {None}) <= 1
    if declared or kind is Kind.LABEL:  # The usual reading does let it.
        assert len({others(cells, False), others([*cells, odd], False)} - {None}) == 2


def test_a_columns_kind_is_the_declared_one_even_if_it_is_blank(tmp_path):
    (path := tmp_path / "rows.csv").write_text("id,x\na,\n")
    data = SiteData(path, None, Reading(kinds={"x": "number"}))
    assert (data.kind("x"), data.literally().kind("x")) == (Kind.EMPTY, Kind.NUMBER)


def test_a_private_job_needs_each_kind_declared_and_reads_by_it(tmp_path):
    consortium, job = (
        Consortium(tmp_path, thirds(payments())),
        {"model": "logistic", "rounds": 1, "epsilon": 8},
    )
    settings = consortium.sites["bank-a"].path / SETTINGS
    settings.write_text(re.sub(r'(?m)^risk = "number"\n', "", settings.read_text()))
    with pytest.raises(FedfraudError, match=r"bank-a: must declare a column .*'risk'"):
        consortium.train(**job)
    payments(1000).assign(amount="1,5").to_csv(tmp_path / "bank-b.csv", index=False)
    with pytest.raises(FedfraudError, match="bank-b: has a value that is not a number"):
        consortium.train(ignore="risk", **job)


def test_a_private_job_names_its_legitimate_and_its_open_labels(tmp_path):
    table = payments(3000)
    words = np.where(table.index % 3, np.where(table.fraud, "fraud", "ok"), "pending")
    outcome = Consortium(tmp_path, thirds(table.assign(fraud=words).sample(frac=1, random_state=0))).train(
        model="logistic", rounds=1, epsilon=50, positive="fraud", negative="ok", unlabelled="pending"
    )
    assert outcome.summary.training_rows == pytest.approx(2000, abs=50)
