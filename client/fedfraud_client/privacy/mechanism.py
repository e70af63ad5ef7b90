"""How the gate answers in a job with `epsilon`: clip each unit, charge the ledger, and add noise."""

import numpy as np

from fedfraud_client.privacy.clipping import clipped_sum
from fedfraud_client.privacy.ledger import Ledger
from fedfraud_client.training.private.workspace import PrivateWorkspace
from fedfraud_common.arrays import Ints
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.protocol.messages import Open
from fedfraud_common.protocol.private_questions import PrivateQuestion
from fedfraud_common.protocol.questions import Question
from fedfraud_common.secagg import gaussian


def private_words(
    opening: Open,
    question: Question,
    workspace: PrivateWorkspace,
    cards: Ints | None,
    ledger: Ledger,
    budget: float | None,
) -> Ints:
    """The site's words for the masked sum. The noise is fresh each time, and each time is charged for."""
    if not isinstance(question, PrivateQuestion):
        raise SiteError(Code.NOT_PRIVATE, f"{type(question).__name__} declares no sensitivity")
    layout = question.layout(workspace.scope)
    (segment,), job = layout.segments, opening.job
    with np.errstate(all="ignore"):  # What is not finite is dropped, and is no reason to refuse.
        total = clipped_sum(segment, workspace.contributions(question), cards)
    rho = question.share * job.rho
    ledger.charge(opening.job_id, job, question.tag, rho, budget)
    deviation = gaussian.site_deviation(segment.sensitivity, rho, len(opening.roster.keys), job.colluders)
    return layout.encode({segment.name: gaussian.with_noise(total, deviation * 2**segment.bits)}, None)
