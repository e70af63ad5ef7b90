"""The CNN, by performance-weighted FedAvg."""

from fedfraud_common.job import CnnJob
from fedfraud_common.predictors.cnn import Cnn, initial_parameters
from fedfraud_server.run import Run, Trained
from fedfraud_server.strategies.averaging import train_by_averaging


def train(job: CnnJob, run: Run) -> Trained:
    initial = initial_parameters(run.schema, job.seed)
    return train_by_averaging(job, run, initial, lambda parameters: Cnn(parameters=parameters))
