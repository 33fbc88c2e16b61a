"""The charts that were drawn and the verdicts on them, and which verdict stands for each chart.

The `key` has a row for each chart that was put on a sheet, and `verdicts` an entry for each answer that was given.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa

from phenospark.config.phenotypes import Aim
from phenospark.readers.lists.verdicts import sample_of
from phenospark.tables.reviews import DISAGREEMENTS, REVIEW, REVIEWED, VERDICTS

Row = dict[str, Any]
Chart = tuple[str, str]  # a phenotype and a patient


def chart_of(row: Row) -> Chart:
    return row["phenotype"], row["patient_id"]


class Vote(NamedTuple):
    """On one chart."""

    entries: list[Row]
    last_words: list[Row]  # each reviewer's, in the chart's last round
    verdict: bool | None  # the majority's; None for a tie

    @classmethod
    def of(cls, entries: list[Row]) -> "Vote":
        last_round = max(entry["round"] for entry in entries)
        by_reviewer = {entry["reviewer"]: entry for entry in entries if entry["round"] == last_round}
        said = Counter(entry["verdict"] for entry in by_reviewer.values())
        return cls(entries, list(by_reviewer.values()), None if said[True] == said[False] else said[True] > said[False])

    def saying(self, verdict: bool) -> list[Row]:
        return [entry for entry in self.last_words if entry["verdict"] is verdict]


def _repeats_of(row: Row, entries: list[Row]) -> list[Row]:
    """Those of a chart's entries that say just what the row does."""
    return [one for one in entries if all(one[name] == row[name] for name in ("reviewer", "verdict", "read_on"))]


@dataclass(frozen=True)
class Ledger:
    key: pa.Table = field(default_factory=REVIEW.empty)
    verdicts: pa.Table = field(default_factory=VERDICTS.empty)
    aims: dict[str, Aim] = field(default_factory=dict)  # as given to `review`

    def about(self, seeds: Mapping[str, list[str]]) -> "Ledger":
        """Without the rows from when a phenotype's name stood for another disease."""

        def is_current(row: Row) -> bool:
            then, now = row["seeds"], seeds.get(row["phenotype"])
            return not then or now is None or not set(then).isdisjoint(now)

        def current(rows: pa.Table) -> pa.Table:
            kept = map(is_current, rows.select(["phenotype", "seeds"]).to_pylist())
            return rows.filter(pa.array(kept, pa.bool_()))

        return replace(self, key=current(self.key), verdicts=current(self.verdicts))

    @cached_property
    def draws(self) -> list[Row]:
        """The rows of the key, oldest first, each with its chance."""

        def stratum(row: Row) -> tuple[str, str, int]:
            return sample_of(row["review_id"]), row["phenotype"], row["stratum"]

        rows = self.key.to_pylist()
        drawn = Counter(map(stratum, rows))
        for row in rows:
            row["round"] = row["round"] or 1
            row["chance"] = row["stratum_patients"] and drawn[stratum(row)] / row["stratum_patients"]
        return sorted(rows, key=lambda row: row["round"])

    @cached_property
    def entries(self) -> dict[Chart, list[Row]]:
        """Each chart's verdicts, oldest first."""
        found = defaultdict(list)
        for row in self.verdicts.sort_by("entry").to_pylist():
            found[chart_of(row)].append(row)
        return dict(found)

    @cached_property
    def last_rounds(self) -> Counter[str]:
        """Each phenotype's latest round; 0 if it has had none."""
        rows = [*self.draws, *self.verdicts.select(["phenotype", "round"]).to_pylist()]
        return Counter({row["phenotype"]: row["round"] for row in sorted(rows, key=lambda row: row["round"])})

    def taken(self) -> set[Chart]:
        """The charts that have been read, or are on a sheet."""
        return {*self.entries, *map(chart_of, self.draws)}

    def unanswered(self) -> list[Row]:
        """The rows of the key that still wait for a verdict."""
        latest = {chart_of(row): row for row in self.draws}
        return [
            row
            for chart, row in latest.items()
            if all(entry["round"] < row["round"] for entry in self.entries.get(chart, []))
        ]

    def settled(self) -> pa.Table:
        """The `reviewed` table. A second look changes neither a chart's round nor its chance."""
        rows = []
        for vote in map(Vote.of, self.entries.values()):
            if vote.verdict is not None:
                chance = next((entry["chance"] for entry in vote.entries if entry["chance"]), None)
                rows.append(vote.saying(vote.verdict)[-1] | {"round": vote.entries[0]["round"], "chance": chance})
        return REVIEWED.from_rows(sorted(rows, key=chart_of))

    def ahead_of(self, taken_in: pa.Table, names: list[str]) -> list[str]:
        """Those of the phenotypes whose settled verdicts are not the ones in a model's `reviewed` table."""
        now, then = ({tuple(row.values()) for row in rows.to_pylist()} for rows in (self.settled(), taken_in))
        differing = {row[REVIEWED.names.index("phenotype")] for row in now ^ then}
        return [name for name in names if name in differing]

    def disagreements(self) -> pa.Table:
        """The `disagreements` table."""
        rows = []
        for vote in map(Vote.of, self.entries.values()):
            yes, no = (sorted(entry["reviewer"] for entry in vote.saying(verdict)) for verdict in (True, False))
            if yes and no:
                rows.append(vote.last_words[0] | {"yes": yes, "no": no, "verdict": vote.verdict})
        return DISAGREEMENTS.from_rows(rows)

    def new_entries(self, rows: list[Row], today: date) -> list[Row]:
        """Those of a file's rows that say something new, each with its round and what the key knows of it."""
        found, given_again = [], self._given_again(rows)
        for row in self._placed(rows):
            earlier = [one for one in self.entries.get(chart_of(row), []) if one["reviewer"] == row["reviewer"]]
            if row.get("review_id"):  # a second look is answered afresh
                earlier = [one for one in earlier if one["round"] == row["round"]]
            is_last_word = bool(_repeats_of(row, earlier[-1:]))
            brings_chance = row.get("chance") and not any(one["chance"] for one in earlier)
            is_from_old_file = any(one["entry"] in given_again for one in _repeats_of(row, earlier))
            if (brings_chance or not is_last_word) and not is_from_old_file:
                corrects = bool(earlier) and earlier[-1]["verdict"] != row["verdict"]
                found.append(row | {"recorded": today, "corrects": corrects})
        return found

    def _given_again(self, rows: list[Row]) -> set[int]:
        """The entries of each earlier file that these rows hold in full. Adding a file again undoes no correction."""
        repeated = {one["entry"] for row in rows for one in _repeats_of(row, self.entries.get(chart_of(row), []))}
        file_of = dict(zip(self.verdicts["entry"].to_pylist(), self.verdicts["file"].to_pylist(), strict=True))
        incomplete = {file for entry, file in file_of.items() if entry not in repeated}
        return {entry for entry in repeated if file_of[entry] not in incomplete}

    def _placed(self, rows: list[Row]) -> Iterator[Row]:
        """Each row with its round and, if its chart was drawn, the key's columns."""
        by_id = {row["review_id"]: row for row in self.draws}
        by_chart = {chart_of(row): row for row in self.draws}
        listed = Counter(row["phenotype"] for row in rows)
        drawn = Counter(row["phenotype"] for row in rows if chart_of(row) in by_chart)
        for row in rows:
            name, chart = row["phenotype"], chart_of(row)
            if row.get("review_id"):
                yield by_id[row["review_id"]] | row
            elif draw := by_chart.get(chart):
                # A list that only happens to hold some drawn charts, such as a registry, is no answer to a sheet.
                answers_sheet = 2 * drawn[name] >= listed[name]
                yield draw | row | {"review_id": None, "chance": draw["chance"] if answers_sheet else None}
            else:
                rounds = [entry["round"] for entry in self.entries.get(chart, [])]
                yield row | {"round": max(rounds, default=self.last_rounds[name] + 1)}

    def corrected(self, rows: list[Row]) -> int:
        """How many of a file's rows differ from their reviewer's last word."""
        last = {(*chart, one["reviewer"]): one["verdict"] for chart, own in self.entries.items() for one in own}
        return sum(last.get((*chart_of(row), row["reviewer"])) != row["verdict"] for row in rows)

    def with_entries(self, entries: list[Row]) -> "Ledger":
        """With one more file's entries, numbered."""
        first = max(self.verdicts["entry"].to_pylist(), default=0) + 1
        file = max(self.verdicts["file"].to_pylist(), default=0) + 1
        added = [entry | {"entry": number, "file": file} for number, entry in enumerate(entries, first)]
        return replace(self, verdicts=pa.concat_tables([self.verdicts, VERDICTS.from_rows(added)]))
