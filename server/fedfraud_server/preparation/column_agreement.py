"""Agreeing on columns: which the job uses, and as what."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Final

from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.columns import Kind, column_key
from fedfraud_common.features.contract import Contract
from fedfraud_common.features.schema import DEGREE, Feature, Input, Schema
from fedfraud_common.job import Job
from fedfraud_common.limits import MIN_COHORT

_AS = {Kind.NUMBER: "numbers", Kind.CATEGORY: "text", Kind.TIME: "times"}
_ADVICE = "; add it there, declare it under `lacks` in that site.toml, or add it to the job's `ignore`"
_MOST_PROBLEMS_SHOWN = 20
_AROUND_NUMBERS: Final = ("mean", "min", "max", "2-hop mean", "gap")

Offers = Mapping[str, Mapping[str, Kind]]
"""Each site's listed columns."""


def agree_columns(job: Job, offers: Offers) -> dict[str, Kind]:
    """The kind of each column to read, in an order that does not depend on any site's."""
    read = {site: job.resolve(columns) for site, columns in offers.items()}
    held, required = _by_key(read), job.required_columns
    names = {column_key(name): name for site in sorted(read, reverse=True) for name in read[site]}

    kinds, problems = {}, []
    for key, name in sorted((names | required).items()):
        if lacking := [site for site in sorted(held) if key not in held[site]]:
            who = (
                "no site has or lists"
                if len(lacking) == len(held)
                else f"{', '.join(lacking)}: lacks or does not list"
            )
            advice = "" if key in required else _ADVICE
            problems.append(f"{who} column {name!r}{advice}")
        elif name == job.label:
            kinds[name] = Kind.LABEL
        elif seen := {site: held[site][key] for site in sorted(held) if held[site][key] in _AS}:
            kinds[name] = usual = Counter(seen.values()).most_common(1)[0][0]
            problems += [
                f"{site}: holds column {name!r} as {_AS[kind]}, and the others as {_AS[usual]}; "
                "declare it alike under `kinds` in each site.toml"
                for site, kind in seen.items()
                if kind is not usual
            ]
    if job.time and (blank := _blank_at(job.time, _by_key(offers))):
        problems.append(f"{', '.join(blank)}: has no value in the job's `time`, column {job.time!r}")
    if job.time and not problems and kinds.get(job.time) not in (Kind.TIME, Kind.NUMBER):
        problems.append(f"the job's `time`, column {job.time!r}, holds neither times nor numbers")
    elif job.time and kinds.get(job.time) is Kind.NUMBER and (job.signals or job.has_window):
        problems.append(
            f"`signals` and training windows count days, and the job's `time`, column {job.time!r}, is a "
            f"plain number; declare `kinds.{job.time}` as time, with its `time_unit`"
        )
    if job.history and (blank := _blank_at(str(job.amount), _by_key(offers))):
        problems.append(f"{', '.join(blank)}: has no value in the job's `amount`, column {job.amount!r}")
    if (more := len(problems) - _MOST_PROBLEMS_SHOWN) > 0:
        problems[-more:] = [f"and {more} more"]
    if problems:
        raise FedfraudError("\n".join(problems))
    return kinds


def agree_contract(job: Job, schema: Schema, contracts: Collection[Contract]) -> Contract:
    """The model's: a zone or a spelling holds only if all sites share it, and any site's gap is one."""
    kinds = schema.kinds | ({job.amount: Kind.NUMBER} if job.amount and job.history else {})
    flags = {each.column: "flag" for each in schema.features if _is_flag(each, contracts)}
    said = {
        key: {getattr(each, key) for each in contracts}
        for key in ("zone", "time_unit", "decimal", "date_order")
    }
    shared = {key: values.pop() for key, values in said.items() if len(values) == 1}
    not_gaps = {
        name: sorted(words)
        for name, kind in kinds.items()
        if kind is Kind.CATEGORY
        and (words := {word for each in contracts for word in each.all_gaps - each.gaps_of(name)})
    }
    return Contract.model_validate(
        {
            "kinds": {name: kind.value for name, kind in kinds.items() if kind in _AS} | flags,
            "gaps": sorted({gap for contract in contracts for gap in contract.gaps}),
            "not_gaps": not_gaps,
            "lacks": [name for name in kinds if any(contract.may_lack(name) for contract in contracts)],
            **shared,
        }
    )


def _is_flag(feature: Feature, contracts: Collection[Contract]) -> bool:
    """As any site declares it. Where one declares nothing, the bins show if it holds more than 0 and 1."""
    declared = {contract.kind_of(feature.column) for contract in contracts}
    may_be = not feature.around and len(feature.edges) <= 1 and max(feature.edges, default=1) <= 1
    is_number = feature.kind is Kind.NUMBER and feature.column != DEGREE
    return is_number and ("flag" in declared or (None in declared and may_be))


def telling_columns(
    kinds: Mapping[str, Kind], offers: Offers, contracts: Mapping[str, Contract]
) -> dict[str, list[str]]:
    """Columns whose gaps, or whose values, are those of too few sites; and where each is blank.

    Every offer says which columns are blank, so a total over those rows would be a named site's own. A site
    accepts that by declaring that it lacks the column.
    """
    held = _by_key(offers)
    blanks = {name: _blank_at(name, held) for name, kind in kinds.items() if kind is not Kind.LABEL}

    def tells(name: str, blank: list[str]) -> bool:
        accepted = len(blank) >= MIN_COHORT or all(contracts[site].may_lack(name) for site in blank)
        return 0 < len(blank) < len(held) and (len(held) - len(blank) < MIN_COHORT or not accepted)

    return {name: blank for name, blank in blanks.items() if tells(name, blank)}


def _by_key(offers: Offers) -> Offers:
    return {
        site: {column_key(name): kind for name, kind in columns.items()} for site, columns in offers.items()
    }


def _blank_at(column: str, held: Offers) -> list[str]:
    key = column_key(column)
    return [site for site in sorted(held) if held[site].get(key) is Kind.EMPTY]


def inputs_of(job: Job, kinds: Mapping[str, Kind]) -> list[Input]:
    """What could become a feature. A `time` that is a plain number only grows, so it cannot."""
    ignored = set(map(column_key, job.ignore))
    inputs = []
    for name, kind in kinds.items():
        if column_key(name) in ignored:
            continue
        if kind is Kind.TIME:
            inputs += [Input(column=name, view="hour"), Input(column=name, view="weekday")]
        elif kind is Kind.CATEGORY:
            inputs.append(Input(column=name, view="category"))
        elif kind is Kind.NUMBER and name != job.time:
            inputs.append(Input(column=name, view="number"))
    if recipe := job.recipe:
        inputs += [Input(column=name, view="number") for name in recipe.columns if name not in ignored]
    return inputs + _neighbourhood_inputs(inputs) if job.neighbourhood_features else inputs


def _neighbourhood_inputs(own: list[Input]) -> list[Input]:
    inputs = [Input(column=DEGREE, view="number", around=around) for around in ("own", *_AROUND_NUMBERS)]
    for source in own:
        if source.view == "number":
            inputs += [
                Input(column=source.column, view="number", around=around) for around in _AROUND_NUMBERS
            ]
        elif source.view == "category":
            inputs.append(Input(column=source.column, view="number", around="share alike"))
    return inputs
