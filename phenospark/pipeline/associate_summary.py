"""The closing summary of `associate`: counts, and the ranked list of what goes with a drug."""

from collections import Counter
from typing import Any

from phenospark.config import AssociationSettings
from phenospark.pipeline.runs.stored import Stored
from phenospark.pipeline.summary import MAX_ROWS, aligned
from phenospark.tables.associations import ASSOCIATIONS, ATTRITION, INDICATION, POSSIBLE_EFFECT, UNCLEAR

VERDICTS = ["direct", "indirect", "either"]
ROLES = [POSSIBLE_EFFECT, UNCLEAR, INDICATION]
FEW_ROWS = 10  # of the list, where no drug was asked about


def association_summary(stored: Stored, settings: AssociationSettings) -> list[str]:
    facts, pairs = stored.section.tables[ASSOCIATIONS.name].facts, _pair_counts(stored)
    removed: dict[str, dict[str, int]] = {}
    for row in stored.table(ATTRITION).to_pylist():
        change = row["remaining"] if row["step"] == "selected" else -row["removed"]
        removed.setdefault(row["entity"], {})[row["step"]] = change

    by_paper, kinds = settings.method == "paper", [":".join(kind) for kind in settings.kinds]
    measures = VERDICTS if by_paper else VERDICTS + ROLES
    strata = f", compared within {', '.join(facts['strata'])}" if facts["strata"] else ""
    unexplained = sum(pairs[kind, role] for kind in kinds for role in (POSSIBLE_EFFECT, UNCLEAR))
    return [
        f"{facts['units']:,} {'notes' if by_paper else 'patients'}, method {settings.method}{strata}",
        aligned(["mentions", *removed["disease"]], [[name, *row.values()] for name, row in removed.items()]),
        *([aligned(["drug", "concepts rolled up"], list(facts["drugs"].items()))] if facts["drugs"] else []),
        aligned(["pairs", *measures], [[kind, *(pairs[kind, one] for one in measures)] for kind in kinds]),
        *(_ranked(stored, unexplained, MAX_ROWS if settings.drugs else FEW_ROWS) if unexplained else []),
        "`direct` means that no recorded concept explains the link. It does not mean caused.",
    ]


def _pair_counts(stored: Stored) -> Counter[tuple[str, str]]:
    """By kind and verdict, and by kind and role."""
    pairs: Counter[tuple[str, str]] = Counter()
    for kind, verdict, role, count in stored.frame(ASSOCIATIONS).groupBy("kind", "verdict", "role").count().collect():
        pairs[kind, verdict] += count
        pairs[kind, role] += count
    return pairs


def _ranked(stored: Stored, count: int, most: int) -> list[str]:
    """The first few of the `count` possible effects and unclear links, with which the table begins."""

    def line(row: dict[str, Any]) -> list[Any]:
        ends = (float(f"{row[f'adjusted_or{end}']:.3g}") for end in ("", "_low", "_high"))
        odds = "{:,g} ({:,g} to {:,g})".format(*ends)
        return [row["source_name"], row["target_name"], row["n11"], odds, row["role"], row["role_reason"]]

    header = ["source", "target", "patients", "adjusted odds ratio", "role", "reason"]
    lines = aligned(header, list(map(line, stored.first_rows(ASSOCIATIONS, min(count, most)).to_pylist())))
    more = [f"... and {count - most:,} more"] if count > most else []
    return ["What goes with a drug, that its indications do not explain:", lines, *more]
