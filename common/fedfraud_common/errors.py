"""The errors that users see, and the fixed codes that are all a site tells of its own."""

from enum import IntEnum


class FedfraudError(Exception):
    """A problem that the user can mend. Its text says what is wrong and what to do."""


class Code(IntEnum):
    """Why a site did not answer. The numbers are part of the protocol."""

    INTERNAL = 1
    BAD_MESSAGE = 2
    BEHIND = 3
    BAD_REPLY = 4
    FILE_SYSTEM = 5

    UNREADABLE_DATA = 10
    NO_HEADER = 11
    MALFORMED_ROW = 12
    NO_ROWS = 13
    MISSING_COLUMN = 14
    MISSING_KEY = 15
    NOT_A_NUMBER = 16
    NOT_A_TIME = 17
    AMBIGUOUS = 18
    UNKNOWN_LABEL = 19
    BAD_SETTINGS = 20
    NO_EDGES = 21
    BAD_NODE_IDS = 22
    DATA_CHANGED = 23
    ROUNDED_KEY = 27

    UNLISTED_COLUMN = 30
    MODEL_NOT_ALLOWED = 31
    COHORT_TOO_SMALL = 32
    COHORT_CUTS_GROUP = 33
    ROSTER_CHANGED = 34
    FORGED_KEY = 35
    STEP_REUSED = 36
    LOCAL_TREES_NOT_ALLOWED = 37
    UNMASKED_NOT_ALLOWED = 38
    SIGNALS_NOT_ALLOWED = 39
    OTHER_ROLES = 40
    NOT_A_LABEL = 41
    NOT_APPROVED = 42
    JOB_ID_USED = 43
    OTHER_MODEL = 44
    TOO_MANY_ABSENT = 45

    TOO_SLOW = 52

    NEEDS_EPSILON = 70
    OVER_BUDGET = 71
    EPSILON_SPENT = 72
    NOT_PRIVATE = 73
    OTHER_UNIT = 74
    TOO_FEW_COLLUDERS = 75
    UNDECLARED_KIND = 76


EXPLANATIONS = {
    Code.INTERNAL: "failed unexpectedly",
    Code.BAD_MESSAGE: "could not understand a request",
    Code.BEHIND: "lost its connection or was restarted",
    Code.BAD_REPLY: "sent something that is no reply to the request",
    Code.FILE_SYSTEM: "cannot read or write its files; its disk may be full",
    Code.UNREADABLE_DATA: "cannot read its data",
    Code.NO_HEADER: "has a data file without a header",
    Code.MALFORMED_ROW: "has a malformed row in its data",
    Code.NO_ROWS: "has no labelled rows",
    Code.MISSING_COLUMN: "lacks a column",
    Code.MISSING_KEY: "lacks the job's `entity`, `id` or `signals` column, or does not list it under `keys`",
    Code.NOT_A_NUMBER: "has a value that is not a number",
    Code.NOT_A_TIME: "has a value that is not a date or time",
    Code.AMBIGUOUS: "has numbers or dates that can be read in two ways",
    Code.UNKNOWN_LABEL: "has a label that is neither fraud nor legitimate; set the job's `positive`, and "
    "`negative` or `unlabelled`",
    Code.ROUNDED_KEY: "has card numbers or ids that a spreadsheet has rounded",
    Code.BAD_SETTINGS: "has a mistake in its site.toml",
    Code.NO_EDGES: "has no edge file with `source` and `target`, which this model needs",
    Code.BAD_NODE_IDS: "lacks the job's `id` column, repeats an id, or has edges that match none of its ids",
    Code.DATA_CHANGED: "has other data than when this job began; submit the job again",
    Code.UNMASKED_NOT_ALLOWED: "does not let unmasked updates out. It can allow that with "
    "`client init --allow unmasked-updates` or `allow` in its site.toml",
    Code.UNLISTED_COLUMN: "was asked about a column that its site.toml does not list",
    Code.MODEL_NOT_ALLOWED: "does not allow this model (`models` in its site.toml)",
    Code.COHORT_TOO_SMALL: "takes part only in sums over more sites (`min_cohort` in its site.toml)",
    Code.COHORT_CUTS_GROUP: "refused a cohort that cuts through a group of sites (`group_size`)",
    Code.ROSTER_CHANGED: "has not accepted the new roster; it must run `fedfraud client trust`",
    Code.OTHER_ROLES: "has pinned another label, other values of it, or other roles for the columns; "
    "it can allow the job's in its site.toml",
    Code.NOT_A_LABEL: "does not take a column of so many values as a label",
    Code.NOT_APPROVED: "approves each job; it must run `fedfraud client approve`",
    Code.JOB_ID_USED: "has used this job's id up; submit the job again",
    Code.OTHER_MODEL: "refused a model that is not the job's",
    Code.TOO_MANY_ABSENT: "does not train while so many members are away (`absences` in its site.toml)",
    Code.FORGED_KEY: "refused a masking key that its owner did not sign",
    Code.STEP_REUSED: "refused to answer a step twice",
    Code.SIGNALS_NOT_ALLOWED: "does not share its frauds by key and day. It can allow that with "
    "`client init --allow signals` or `allow` in its site.toml",
    Code.LOCAL_TREES_NOT_ALLOWED: "does not let local trees out. It can allow that with `client init --allow "
    "local-trees` or `allow` in its site.toml; the models `forest` and `tree` need no such permission",
    Code.NEEDS_EPSILON: "has a privacy budget, so it takes only jobs with `epsilon`",
    Code.OVER_BUDGET: "has too little privacy budget left; lower `epsilon`, or await its next period",
    Code.EPSILON_SPENT: "has given all the answers that the job's `epsilon` pays for",
    Code.NOT_PRIVATE: "was asked a question that `epsilon` cannot cover",
    Code.OTHER_UNIT: "keeps its privacy budget for another unit; name `entity` as earlier jobs did",
    Code.UNDECLARED_KIND: "must declare a column under `kinds` in its site.toml, as `epsilon` guesses none",
    Code.TOO_FEW_COLLUDERS: "wants noise that allows for more `colluders` than the job does",
    Code.TOO_SLOW: "could not finish a round within the job's `deadline`",
}


class SiteError(FedfraudError):
    """A problem at a site. The text may quote rows and stays there; the code and column may leave."""

    def __init__(self, code: Code, detail: str, column: str = "") -> None:
        super().__init__(detail)
        self.code = code
        self.column = column
