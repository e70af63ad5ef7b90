"""The stated limits. docs/limits.md lists them for users."""

MIN_ROWS = 10
"""Every bin, category code and tree node rests on at least this many real rows."""

MIN_COHORT = 3
"""With two sites in a sum, each could subtract its own part and read the other's."""

MAX_SITES = 500
MAX_COLUMNS = 1000
MAX_LINE_BYTES = 2**20
MAX_FEATURES = 8 * MAX_COLUMNS
MAX_ROWS = 2**27
"""In the whole federation. The fixed-point scales of every model are chosen to fit this."""

MAX_EDGES = 2**29
"""At one site."""

MAX_LABEL_VALUES = 16
"""Besides a job's `classes`. A column of more could single rows out."""

MAX_SIGNALS = 1_500_000
"""Pairs of a key and a day with a fraud, counted at each site and added up."""

MAX_CLASSES = 64
MAX_LAYERS = 32
MAX_HIDDEN = 512
MAX_TREES = 10_000
MAX_DEPTH = 40
MAX_NODES = 2_000_000
"""In one model."""

MAX_REASONS = 20
MAX_RECORDS = 10_000
MAX_HEAD_BYTES = 2**16
MAX_BODY_BYTES = 2**23
MAX_REQUEST_SECONDS = 20
"""For one request to the scoring service."""

MAX_BYTES_IN_FLIGHT = 2**26
"""In all the requests that one scoring process holds."""

MAX_SUM_LENGTH = 2**22
MAX_MESSAGE_BYTES = 2**27
