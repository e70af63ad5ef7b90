import numpy as np
import pyarrow as pa

from fedfraud_client.data.pii_screening import screen
from fedfraud_client.data.source import open_table


def test_a_fraction_does_not_let_an_identifier_through():
    table = pa.table(
        {
            "customer_id": np.arange(100) + 0.5,
            "account": np.r_[np.arange(1000, 1099), 0.5],
            "risk": np.arange(100) + 0.5,
        }
    )
    verdicts = {verdict.name: verdict.withheld_as for verdict in screen(open_table(table))}
    assert verdicts == {"customer_id": "an identifier", "account": "an identifier", "risk": None}
