"""Commands that use a trained model."""

from fedfraud.cli import options
from fedfraud.cli.options import DataArgument, DateOrder, Decimal, Encoding, ModelArgument, OutFile, Query

app = options.new_group()


@app.command()
def score(
    model: ModelArgument,
    data: DataArgument,
    out: OutFile,
    query: Query = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
) -> None:
    """Write each row's fraud probability, and whether it raises an alert."""
    from fedfraud import detector, output
    from fedfraud_client.data.source import open_table

    output.check_destination(out, data)
    table = open_table(data, options.reading(query, encoding, decimal, date_order))
    rows = output.write_table(detector.load(model).score_batches(table), out)
    print(f"Scored {rows:,} rows: {out}")
