"""The CNN, by performance-weighted FedAvg."""

from fedfraud_common.job import CnnJob
from fedfraud_common.predictors.cnn import Cnn, layer_shapes
from fedfraud_common.predictors.layers import initial_parameters
from fedfraud_server.runtime.run import Run, Trained
from fedfraud_server.strategies.averaging import train_by_averaging


def train(job: CnnJob, run: Run) -> Trained:
    inputs = sum(run.schema.dense_widths)
    if job.module:
        from fedfraud_common.predictors import custom_modules

        parameters = custom_modules.initial_parameters(job.module, inputs, job.seed)
    else:
        parameters = initial_parameters(layer_shapes(inputs), job.seed)
    return train_by_averaging(job, run, Cnn(parameters=parameters, module=job.module))
