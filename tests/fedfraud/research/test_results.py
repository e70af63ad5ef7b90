import numpy as np

from fedfraud.research.experiment import Experiment
from fedfraud.research.results import tabulate
from fedfraud.research.runs import Result
from fedfraud_common import files
from fedfraud_common.metrics.curves import Curve
from fedfraud_server.runtime.outcome import Comparison


def test_a_site_that_catches_nothing_alone_counts_in_the_mean(tmp_path):
    (tmp_path / "rows.csv").touch()
    experiment = Experiment(data="rows.csv", label="y", seeds=[0], measures=["f1"], study=[{"name": "one"}])
    (study,) = experiment.study
    (cell,) = experiment.cells(study, tmp_path)
    perfect, useless = (Curve.of_scores(np.arange(2), np.array(y)).metrics(1) for y in ([0, 1], [1, 0]))
    comparison = Comparison(pooled=perfect, alone={"a": perfect, "b": useless, "untrained": None})
    result = Result(test=perfect, comparison=comparison, seconds=1)
    files.write(cell.runs[0].result_path(tmp_path), result.model_dump_json())
    assert tabulate(experiment, study, [cell], tmp_path).columns["f1 alone"] == [[0.5]]
