"""Logistic regression: Newton's method on summed terms, which finds the pooled fit, or averaging."""

import numpy as np

from fedfraud_common.arrays import Doubles
from fedfraud_common.job import LogisticJob
from fedfraud_common.metrics.losses import base_margin
from fedfraud_common.predictors.logistic import Logistic, coefficient_count
from fedfraud_common.protocol.questions import NewtonTerms
from fedfraud_common.serialization import DoublesField
from fedfraud_server.runtime.outcome import Round
from fedfraud_server.runtime.run import Run, State, Trained
from fedfraud_server.strategies.averaging import train_by_averaging

_TOLERANCE = 1e-7
"""Stop when a step promises to lower the loss by less than this share."""
_LONGEST_STEP = 8.0


class NewtonState(State, tag="newton-state"):
    coefficients: DoublesField
    step: DoublesField
    loss: float | None = None


def train(job: LogisticJob, run: Run) -> Trained:
    zeros = np.zeros(coefficient_count(run.schema))
    if job.solver == "average":
        return train_by_averaging(job, run, Logistic(parameters=zeros))

    def advance(state: NewtonState) -> NewtonState:
        trial = state.coefficients + state.step
        loss, gradient, hessian = _penalised_terms(run, trial, job.l2)
        if state.loss is not None and loss > state.loss:
            history = (*state.history, state.history[-1].model_copy(update={"number": state.rounds + 1}))
            return state.model_copy(update={"step": state.step / 4, "history": history})
        step = -np.linalg.solve(hessian, gradient)
        return NewtonState(
            history=(*state.history, Round(number=state.rounds + 1, loss=loss / run.totals.rows)),
            finished=bool(-gradient @ step < _TOLERANCE * max(loss, 1)),
            coefficients=trial,
            step=step / max(1, np.abs(step).max() / _LONGEST_STEP),
            loss=loss,
        )

    base_rate = np.r_[zeros[1:], base_margin(run.totals.frauds, run.totals.rows)]
    state = run.repeat(advance, run.resumed(NewtonState(coefficients=base_rate, step=zeros)), job.rounds)
    if not state.finished:
        run.progress.warn(f"The fit had not converged after {job.rounds} rounds; raise `rounds`")
    return Trained(Logistic(parameters=state.coefficients), state.history, state.rounds)


def _penalised_terms(run: Run, coefficients: Doubles, l2: float) -> tuple[float, Doubles, Doubles]:
    """The loss, gradient and Hessian, with a penalty of l2/2 × each squared coefficient but the intercept."""
    terms, upper = (
        run.federation.sum(NewtonTerms(coefficients=coefficients)),
        np.triu_indices(len(coefficients)),
    )
    hessian = np.zeros((len(coefficients),) * 2)
    hessian[upper] = hessian[upper[::-1]] = terms["hessian"]
    penalty = np.r_[np.full(len(coefficients) - 1, l2), 0]
    return (
        float(terms["loss"] + penalty @ coefficients**2 / 2),
        terms["gradient"] + penalty * coefficients,
        hessian + np.diag(penalty + 1e-9),
    )
