"""A commented study file to start from."""

import json

from equipoise.data.columns import Factor, is_missing
from equipoise.data.tables import Table
from equipoise.errors import EquipoiseError, listing
from equipoise.studies.study_file import FORMAT_VERSION

MAX_LISTED = 200

_TEMPLATE = """\
# Settle the analysis here before you look at any outcome. Then: equipoise run THIS_FILE --out results
format_version = {version}
data = {data}

# The columns:
{columns}

[weights]
# Replace these names. On the right go the common causes of treatment and outcome, measured before treatment.
formula = "TREATMENT ~ CONFOUNDER + CONFOUNDER"
estimand = "ATE"   # Everyone. Or "ATT", the treated; "ATO", those who could have been in either arm.
method = "glm"     # Or "cbps", "entropy", "boosting", ..., or with options: {{ name = "entropy", moments = 2 }}
missing = "error"  # Or "drop", "indicator".
seed = 0
# treated = "drug"
# sampling_weights = "COLUMN"
# cluster = "COLUMN"

# [trim]
# scores = [0.1, 0.9]

# [truncate]
# quantiles = [0.01, 0.99]

# If a check fails, no effect is computed and the exit status is 3.
[checks]
max_smd = 0.1
# min_ess = 100

# Other weightings to show beside the primary one. They never replace it.
# [compare]
# methods = {{ entropy = "entropy", trees = "boosting" }}
# truncate = [10]

# One block for each outcome. With none, only the design is checked.
# [[effects]]
# outcome = "OUTCOME"
# scale = "difference"  # Or "ratio", "odds_ratio".
# estimator = "hajek"   # Or "aipw", "ipwra", "tmle".
# se = "sandwich"       # Or "bootstrap".
# sensitivity = true    # To unmeasured confounding.
"""


def starter_text(table: Table, data: str) -> str:
    """`data` is the table's path, from the study file's folder."""
    lines = [f"#   {column!r}: {_describe(table, column)}" for column in list(table.names)[:MAX_LISTED]]
    if len(table.names) > MAX_LISTED:
        lines.append(f"#   and {len(table.names) - MAX_LISTED:,} more")
    quoted = json.dumps(data, ensure_ascii=False)
    return _TEMPLATE.format(version=FORMAT_VERSION, data=quoted, columns="\n".join(lines))


def _describe(table: Table, name: str) -> str:
    try:
        column = table.column(name)
    except EquipoiseError as error:
        return repr(error.problem)[1:-1]
    missing = is_missing(column)
    if missing.all():
        return "empty"
    if isinstance(column, Factor):
        words = listing((repr(str(level)) for level in column.levels), limit=4)
    else:
        words = f"numbers from {column[~missing].min():g} to {column[~missing].max():g}"
    return words + (f"; {missing.sum():,} missing" if missing.any() else "")
