"""Giving a table back in the library that it came in."""

import sys
from typing import Any

import pyarrow as pa


def is_index(column: str) -> bool:
    """Whether Arrow made this column out of a pandas index that has no name."""
    return column.startswith("__index_level_")


def like(given: Any, table: pa.Table, *, same_rows: bool) -> Any:
    """A pandas or Polars table if `given` is one, and else Arrow. With `same_rows`, an index is kept."""
    library = type(given).__module__.partition(".")[0]
    if library == "polars":
        return sys.modules[library].from_arrow(table)
    if library == "pandas":
        frame = table.select([name for name in table.column_names if not is_index(name)]).to_pandas()
        return frame.set_axis(given.index) if same_rows else frame
    return table
