"""The signal table in use, which follows its file."""

import logging
from datetime import UTC, datetime
from pathlib import Path

from fedfraud_common.features.recipe import Recipe
from fedfraud_common.features.signals import SignalTable, as_date

log = logging.getLogger("fedfraud.service")


class SignalFeed:
    """A request takes `table` once, so a refresh never changes the table under it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stamp = self._stamp_now()
        self.table = SignalTable.load(path)

    def _stamp_now(self) -> tuple[int, int, int]:
        status = self.path.stat()
        return status.st_ino, status.st_ctime_ns, status.st_size

    def follow(self, recipe: Recipe | None) -> None:
        """Take up a new file, if it is whole and holds what the recipe needs."""
        if (stamp := self._stamp_now()) != self._stamp:
            table = SignalTable.load(self.path)
            if recipe:
                recipe.check(table)
            self.table, self._stamp = table, stamp
            log.info("Using the signals up to %s", as_date(table.last_day))

    @property
    def age_seconds(self) -> float:
        return (datetime.now(UTC) - self.table.made).total_seconds()
