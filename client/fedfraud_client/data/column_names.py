"""What a column's name says of it. The patterns are for `words`."""

import re

_MEASURES = (
    "count|cnt|n|nb|avg|average|mean|median|sum|total|min|max|std|var|per|since|until|ratio|share|rate|pct"
    "|percent|score|risk|freq|frequency|distinct|unique|nunique|dist|distance|km|miles|age|len|length|diff"
    "|seconds|minutes|hours|days|weeks|months|years|velocity|changes|attempts|amount|amt|balance|limit"
    "|tenure|similarity|entropy|is|has|same|match|matches"
)
MEASURE = re.compile(rf"(?:^|_)(?:{_MEASURES})(?:_|$)|^(?:num|number|no|nr)_")
"""`users_per_ip` and `months_at_address` measure something, whatever else they mention."""

QUANTITY = re.compile(
    r"amount|amt|balance|price|total|cents|salary|income|seconds|bytes|duration|betrag|montant|importe"
    r"|(?:^|_)(?:value|valor|sum|fee|cost|limit|dur)(?:_|$)"
)
TIME = re.compile(r"time|date|datum|epoch|fecha|(?:^|_)(?:t|ts|dt|day|when|start|created)(?:_|$)|_(?:at|on)$")
KEY = re.compile(
    r"(?:^|_)(?:id|uuid|guid|key|ref|reference|card|cc|account|acct)$|._(?:number|num|nbr|no|nr)$"
)
CODE = re.compile(
    r"(?:^|_)(?:mcc|mnc|sic|naics|bin|iin|code|cd|id|type|category|cat|currency|country|region|branch|channel"
    r"|(?:entry|payment|pos|auth|txn|transaction)_mode|version|ver|build|release)$"
)


def words(name: str) -> str:
    """`billingAddress2` becomes `billing_address`, and `cardCVVCode` becomes `card_cvv_code`."""
    spaced = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", name).lower()
    return "_".join(re.findall(r"[^\W\d_]+", spaced))
