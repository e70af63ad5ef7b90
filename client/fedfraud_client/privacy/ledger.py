"""What a site has spent of its privacy budget: JSON lines, one for each answer and for each new period.

A line is on disk before its answer leaves. So a last line that a crash has torn is of an answer that
never left, and the next takes its place.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from pydantic import Field, TypeAdapter, ValidationError

from fedfraud_common import files
from fedfraud_common.errors import Code, SiteError
from fedfraud_common.job import DEFAULT_DELTA, Job
from fedfraud_common.protocol.messages import Cost
from fedfraud_common.secagg.gaussian import epsilon_of, rho_within
from fedfraud_common.serialization import Record

_ROUNDING_ROOM = 1 + 1e-9


class Line(Record):
    format: int = Field(1, ge=1, le=1)
    time: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))


class Charge(Line):
    job: str
    model: str
    unit: str
    question: str
    rho: float = Field(gt=0)


class NewPeriod(Line):
    new_period: bool


_LINES: TypeAdapter[Charge | NewPeriod] = TypeAdapter(Charge | NewPeriod)


@dataclass
class Period:
    opened: str | None = None
    """None for the first."""
    charges: list[Charge] = field(default_factory=list)
    rho: float = 0


class Ledger:
    """This one lasts as long as a simulation. A site's is a `LedgerFile`."""

    def __init__(self) -> None:
        self._periods = [Period()]
        self._by_job: defaultdict[str, float] = defaultdict(float)

    @contextmanager
    def _current(self) -> Iterator[None]:
        """Within this, the ledger is up to date and nobody else writes to it."""
        yield

    def _add(self, line: Charge | NewPeriod) -> None:
        self._count(line)

    def _count(self, line: Charge | NewPeriod) -> None:
        if isinstance(line, NewPeriod):
            self._periods.append(Period(line.time))
        else:
            self._periods[-1].charges.append(line)
            self._periods[-1].rho += line.rho
            self._by_job[line.job] += line.rho

    def periods(self) -> list[Period]:
        with self._current():
            return self._periods

    def open_period(self) -> None:
        with self._current():
            self._add(NewPeriod(new_period=True))

    def cost(self, job: Job, budget: float | None) -> Cost:
        """What a new job would do to this period's spending."""
        spent = self.periods()[-1].rho
        before, after = (epsilon_of(rho, DEFAULT_DELTA) for rho in (spent, spent + job.rho))
        return Cost(before=before, after=after, budget=budget)

    def admit(self, job_id: str, job: Job, budget: float | None) -> float:
        """The share of its own budget that the job has spent. Raise unless the site's covers the rest."""
        with self._current():
            self._require_room(job, job.rho - self._by_job[job_id], budget)
            return min(1, self._by_job[job_id] / job.rho)

    def charge(self, job_id: str, job: Job, question: str, rho: float, budget: float | None) -> None:
        """Record the cost of an answer, or raise if it is more than the job or the site has left."""
        with self._current():
            if self._by_job[job_id] + rho > job.rho * _ROUNDING_ROOM:
                raise SiteError(
                    Code.EPSILON_SPENT, f"job {job_id} has spent its `epsilon` of {job.epsilon:g}"
                )
            self._require_room(job, rho, budget)
            self._add(Charge(job=job_id, model=job.model, unit=job.privacy_unit, question=question, rho=rho))

    def _require_room(self, job: Job, rho: float, budget: float | None) -> None:
        if budget is None:
            return
        period = self._periods[-1]
        if period.charges and (unit := period.charges[-1].unit) != job.privacy_unit:
            raise SiteError(
                Code.OTHER_UNIT,
                f"this period's budget is kept by {unit}, and the job's by {job.privacy_unit}",
            )
        if period.rho + rho > rho_within(budget, DEFAULT_DELTA) * _ROUNDING_ROOM:
            total = epsilon_of(period.rho + rho, DEFAULT_DELTA)
            raise SiteError(
                Code.OVER_BUDGET,
                f"the job would bring this period to ε = {total:.3g}; `budget` is {budget:g}",
            )


class LedgerFile(Ledger):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._read = 0

    @contextmanager
    def _current(self) -> Iterator[None]:
        if not self._path.exists():
            self._path.touch(0o600)
            files.sync_folder(self._path.parent)
        with files.in_turn(self._path):
            with self._path.open("rb") as file:
                file.seek(self._read)
                *lines, _torn = file.read().split(b"\n")
            for line in lines:
                try:
                    self._count(_LINES.validate_json(line))
                except ValidationError as error:
                    raise SiteError(
                        Code.FILE_SYSTEM, f"{self._path} is damaged, so what was spent is unknown"
                    ) from error
                self._read += len(line) + 1
            yield

    def _add(self, line: Charge | NewPeriod) -> None:
        """The next reader counts it, as it does another process's."""
        with self._path.open("r+b") as file:
            file.seek(self._read)
            file.truncate()
            file.write(line.model_dump_json().encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
