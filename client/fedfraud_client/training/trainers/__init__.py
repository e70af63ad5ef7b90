"""The site's half of each model."""

import importlib

from fedfraud_client.training.rows import Material
from fedfraud_client.training.trainers.base import Trainer
from fedfraud_common.job import Job

TRAINERS = {
    "boost": "boost.BoostTrainer",
    "graph-boost": "boost.BoostTrainer",
    "agnn": "agnn.AgnnTrainer",
    "forest": "forest.ForestTrainer",
    "tree": "forest.ForestTrainer",
    "forest-merge": "local_trees.LocalTreeTrainer",
    "tree-merge": "local_trees.LocalTreeTrainer",
    "cnn": "cnn.CnnTrainer",
    "logistic": "logistic.LogisticTrainer",
}
"""Named and not imported, so that a job loads only the libraries that it needs."""


def trainer_for(job: Job, material: Material) -> Trainer:
    module, name = TRAINERS[job.model].split(".")
    trainer: Trainer = getattr(importlib.import_module(f"{__name__}.{module}"), name)(job, material)
    return trainer
