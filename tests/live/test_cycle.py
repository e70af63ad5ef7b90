"""Three weeks of deploy/cycle.sh, with a real coordinator, sites and scoring service."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w

from fedfraud.scoring.model_name import file_hash
from payment_support import RAW_JOB, START, by_card, raw_payments
from serving import metric, serving
from support import ForkedCluster, eventually, forked

SCRIPT = Path(__file__).parents[2] / "deploy" / "cycle.sh"
GOOD = RAW_JOB | {"train_days": 28, "trees": 80}
BAD = GOOD | {"trees": 1, "depth": 1}
FIRST_MONDAY = 60


class Weeks:
    """The members' exports and settings, and the script as cron would run it on a given day."""

    def __init__(self, root):
        self.root, table = root, raw_payments(54_000, days=FIRST_MONDAY + 21)
        failed = np.random.default_rng(1).random(len(table)) < 0.06 + 0.2 * table.fraud
        self.table = table.assign(failed_pins=failed.astype(int))
        self.exports = [root / f"bank-{letter}.parquet" for letter in "abc"]
        common = f"FEDFRAUD=({shlex.join(forked())})\nLABEL_DELAY={GOOD['label_delay']}\n"
        (root / "hub.conf").write_text(f"{common}HUB=coordinator JOB=job.toml REPORTS='hub reports'\n")
        (root / "bank.conf").write_text(
            f"{common}SITE=bank-a SERVED=served EXPORT=bank-a.parquet REPORTS='bank reports'\n"
        )

    def begin(self, day, job, dead=()):
        """`dead` columns have been 0 since yesterday."""
        self.today = START + pd.Timedelta(days=day)
        so_far = self.table[self.table.time < self.today].copy()
        so_far.loc[so_far.time >= self.today - pd.Timedelta(days=1), list(dead)] = 0
        for export, own in zip(self.exports, by_card(so_far), strict=True):
            own.to_parquet(export, index=False)
        (self.root / "job.toml").write_text(tomli_w.dumps(job))

    def run(self, who, when, status=0):
        done = subprocess.run(
            [SCRIPT, f"{who}.conf", when],
            cwd=self.root,
            env=os.environ | {"TODAY": str(self.today.date())},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert (done.returncode, done.stderr) == (status, ""), done.stdout
        return done.stdout

    def train(self):
        """Return the version of the model that reaches the bank."""
        assert "Trained" in self.run("hub", "weekly")
        return file_hash((self.root / "bank-a" / "models" / "latest.fedfraud").read_bytes())


def test_a_good_model_is_promoted_a_bad_one_is_not_and_a_dead_column_is_reported(tmp_path):
    weeks = Weeks(tmp_path)
    weeks.begin(FIRST_MONDAY, BAD)
    with ForkedCluster(tmp_path) as cluster:
        for export in weeks.exports:
            cluster.add_site(export.stem, export, allow=["signals"], benefit_report=False)
        cluster.start()
        first, signals = weeks.train(), tmp_path / "bank-a" / "signals.fedfraud"
        shutil.copy(tmp_path / "bank-a" / "models" / "latest.fedfraud", tmp_path / "served")
        with serving(tmp_path / "served", "--past", weeks.exports[0], "--signals", signals) as service:

            def has(served, shadow):
                return metric(service, "fedfraud_shadow_model_info", version=shadow) and (
                    served in service.get("/health").text
                )

            weeks.begin(FIRST_MONDAY + 7, GOOD)
            good = weeks.train()
            assert weeks.run("bank", "weekly") == "This week's model is in the shadow.\n"
            eventually(lambda: has(first, good))

            weeks.begin(FIRST_MONDAY + 14, BAD)
            before = signals.read_bytes()
            assert weeks.run("hub", "nightly") == "" and signals.read_bytes() != before
            bad = weeks.train()
            assert "Promoted" in weeks.run("bank", "weekly")
            eventually(lambda: has(good, bad))
            assert weeks.run("bank", "nightly") == ""

            weeks.begin(FIRST_MONDAY + 21, GOOD, dead=["failed_pins"])
            assert "failed_pins has gone constant" in weeks.run("bank", "nightly", status=4)
            newest = weeks.train()
            said = weeks.run("bank", "weekly")
            assert "it is worse" in said and "Not promoted" in said and "training period" not in said
            eventually(lambda: has(good, newest))

    review = json.loads((tmp_path / f"bank reports/{weeks.today.date()}-weekly/evaluation.json").read_text())
    assert (review["model"]["hash"], review["other_model"]["hash"]) == (bad, good)
