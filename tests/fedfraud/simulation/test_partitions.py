import numpy as np
import pyarrow as pa

import fedfraud
from fedfraud.simulation.partitions import by_value
from support import payments


def test_sites_by_a_column_are_named_after_its_values():
    table = payments(1500)
    table["bank"] = np.resize(["North", "Crédit Sud", "../x", None], len(table))
    result = fedfraud.simulate(table, "fraud", model="logistic", partition="by:bank", ignore="bank")
    assert sorted(map(str.lower, result.model.model.members)) == ["blank", "credit-sud", "north", "x"]


def test_names_that_clash_are_numbered_and_sites_of_several_values_have_none():
    values = pa.chunked_array([["a b", "a/b", "a-b-2", "東", "a b"]])
    owners, names = by_value(values, None)
    assert [names[owner] for owner in owners] == ["a-b", "a-b-3", "a-b-2", "site", "a-b"]
    owners, names = by_value(values, 2)
    assert (set(owners), owners[0] == owners[4], names) == ({0, 1}, True, [])
