"""The reconstruction benchmark, on one seed."""

import importlib
import re
from pathlib import Path

import pytest


@pytest.mark.slow
def test_exact_histograms_give_frauds_away_and_a_jobs_totals_do_not(real_data, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    importlib.import_module("reconstruction").main(seed=0)
    control, joining, placing, _ = map(int, re.findall(r"on all columns +(\d+)%", capsys.readouterr().out))
    assert control > 30 and joining == placing == 0
