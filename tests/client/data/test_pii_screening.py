import decimal
import uuid

import numpy as np
import pyarrow as pa

from fedfraud_client.data.pii_screening import screen
from fedfraud_client.data.source import Reading, open_table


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


def withheld(columns, **reading):
    return {
        each.name for each in screen(open_table(pa.table(columns), Reading(**reading))) if each.withheld_as
    }


def test_details_are_left_out_and_features_that_mention_them_stay():
    random = np.random.default_rng(0)
    counts, places = random.integers(60, size=300), random.normal(40, 5, 300)
    phones = 447700900000 + random.integers(150, size=300)
    people = [f"given{n} family{n % 7}" for n in counts]
    kinds = [f"kind {n % 9}" for n in counts]
    cards = pa.array([decimal.Decimal(4111111111111111)] * 300, pa.decimal128(38, 10))
    personal = {
        **dict.fromkeys(["billing_latitude", "ship_lng", "homeLon", "gps_lat"], places),
        **dict.fromkeys(
            ["billing_postal", "cardCVV", "cvv2", "cardLast4Digits", "shipping_zip"], counts + 100
        ),
        **dict.fromkeys(["calling_party", "msisdn_a", "b_number", "calledNumber", "max_phone"], phones),
        **dict.fromkeys(["beneficiary", "payee", "account_holder", "name_on_card", "surname"], people),
        "x1": cards,
        "x2": pa.array([uuid.UUID(int=n).bytes for n in range(300)], pa.uuid()),
        "rowid": counts,
    }
    mentions = "txn_count_per_card users_per_ip months_at_address accounts_per_email days_since_new_account"
    useful = {
        **dict.fromkeys([*mentions.split(), "n_cards_on_phone", "tenure_account", "calls_to_mobile"], counts),
        **dict.fromkeys(["avg_amount_card", "km_to_billing_address", "name_similarity", "merch_lat"], places),
        **dict.fromkeys(["payment_method_name", "mcc_name", "email_domain"], kinds),
        "ProviderId": [f"ProviderId_{n % 6}" for n in counts],
    }
    assert withheld(personal | useful) == personal.keys()


def test_a_declared_kind_overrules_either_way():
    columns = {"zip": [101, 202], "amount": [1.5, 2.5], "shop": ["a", "b"]}
    assert withheld(columns) == {"zip"}
    assert withheld(columns, kinds={"ZIP": "category", "amount": "ignore", "shop": "key"}) == {
        "amount",
        "shop",
    }
