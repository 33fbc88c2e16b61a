"""The charts that were drawn and the verdicts on them, and which verdict stands for each chart."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import Any

import pyarrow as pa

from phenospark.config.phenotypes import Aim
from phenospark.readers.lists.verdicts import sample_of
from phenospark.tables.reviews import DISAGREEMENTS, REVIEW, REVIEWED, VERDICTS

Row = dict[str, Any]
Chart = tuple[str, str]  # a phenotype and a patient


def chart_of(row: Row) -> Chart:
    return row["phenotype"], row["patient_id"]


def _like(row: Row, entries: list[Row]) -> list[Row]:
    return [one for one in entries if all(one[name] == row[name] for name in ("reviewer", "verdict", "read_on"))]


def _says_more(row: Row, earlier: list[Row]) -> bool:
    """Than its reviewer has said of the chart."""
    is_first_from_sheet = row.get("chance") and not any(one["chance"] for one in earlier)
    return is_first_from_sheet or not _like(row, earlier[-1:])


@dataclass(frozen=True)
class Ledger:
    key: pa.Table = field(default_factory=REVIEW.empty)
    verdicts: pa.Table = field(default_factory=VERDICTS.empty)
    aims: dict[str, Aim] = field(default_factory=dict)  # as given to `review`

    def about(self, seeds: Mapping[str, list[str]]) -> "Ledger":
        """Without the rows from when a phenotype's name stood for another disease."""

        def current(rows: pa.Table) -> pa.Table:
            pairs = zip(rows["phenotype"].to_pylist(), rows["seeds"].to_pylist(), strict=True)
            same = [not (then and name in seeds and set(then).isdisjoint(seeds[name])) for name, then in pairs]
            return rows.filter(pa.array(same, pa.bool_()))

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
        """Oldest first."""
        found = defaultdict(list)
        for row in self.verdicts.sort_by("entry").to_pylist():
            found[chart_of(row)].append(row)
        return dict(found)

    @cached_property
    def last_rounds(self) -> Counter[str]:
        """By phenotype."""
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

    def _votes(self) -> Iterator[tuple[list[Row], list[Row], bool | None]]:
        """Per chart: its entries; each reviewer's last word in its last round; and the majority's verdict."""
        for entries in self.entries.values():
            last_round = max(entry["round"] for entry in entries)
            votes = list({entry["reviewer"]: entry for entry in entries if entry["round"] == last_round}.values())
            said = Counter(vote["verdict"] for vote in votes)
            yield entries, votes, None if said[True] == said[False] else said[True] > said[False]

    def settled(self) -> pa.Table:
        """The `reviewed` table. A second look changes neither a chart's round nor its chance."""
        rows = [
            next(vote for vote in reversed(votes) if vote["verdict"] is verdict)
            | {"round": entries[0]["round"], "chance": next(filter(None, (one["chance"] for one in entries)), None)}
            for entries, votes, verdict in self._votes()
            if verdict is not None
        ]
        return REVIEWED.from_rows(sorted(rows, key=chart_of))

    def ahead_of(self, taken_in: pa.Table, names: list[str]) -> list[str]:
        """Those of the phenotypes whose settled verdicts are not the ones in a model's `reviewed` table."""
        now, then = ({tuple(row.values()) for row in rows.to_pylist()} for rows in (self.settled(), taken_in))
        differing = {row[REVIEWED.names.index("phenotype")] for row in now ^ then}
        return [name for name in names if name in differing]

    def disagreements(self) -> pa.Table:
        def saying(votes: list[Row], verdict: bool) -> list[str]:
            return sorted(vote["reviewer"] for vote in votes if vote["verdict"] is verdict)

        rows = [
            votes[0] | {"yes": saying(votes, True), "no": saying(votes, False), "verdict": verdict}
            for _, votes, verdict in self._votes()
        ]
        return DISAGREEMENTS.from_rows([row for row in rows if row["yes"] and row["no"]])

    def new_entries(self, rows: list[Row], today: date) -> list[Row]:
        """Those of a file's rows that say something new, each with its round and what the key knows of it."""
        found, repeated = [], self._repeated(rows)
        for row in self._placed(rows):
            own = [one for one in self.entries.get(chart_of(row), []) if one["reviewer"] == row["reviewer"]]
            own = [one for one in own if one["round"] == row["round"]] if row.get("review_id") else own
            if _says_more(row, own) and repeated.isdisjoint(one["entry"] for one in _like(row, own)):
                found.append(row | {"recorded": today, "corrects": bool(own) and own[-1]["verdict"] != row["verdict"]})
        return found

    def _repeated(self, rows: list[Row]) -> set[int]:
        """The entries of each earlier file that these rows hold in full. Its second coming undoes no correction."""
        same = {one["entry"] for row in rows for one in _like(row, self.entries.get(chart_of(row), []))}
        files = dict(zip(self.verdicts["entry"].to_pylist(), self.verdicts["file"].to_pylist(), strict=True))
        others = {file for entry, file in files.items() if entry not in same}
        return {entry for entry in same if files[entry] not in others}

    def _placed(self, rows: list[Row]) -> Iterator[Row]:
        by_id, by_chart = {row["review_id"]: row for row in self.draws}, {chart_of(row): row for row in self.draws}
        # A list that only happens to hold some drawn charts, such as a registry of cases, is no answer to a sheet.
        lead = Counter[str]()
        for row in rows:
            lead[row["phenotype"]] += 1 if chart_of(row) in by_chart else -1
        for row in rows:
            name, rounds = row["phenotype"], [one["round"] for one in self.entries.get(chart_of(row), [])]
            if row.get("review_id"):
                yield by_id[row["review_id"]] | row
            elif draw := by_chart.get(chart_of(row)):
                yield draw | row | {"review_id": None, "chance": draw["chance"] if lead[name] >= 0 else None}
            else:
                yield row | {"round": max(rounds, default=self.last_rounds[name] + 1)}

    def corrected(self, rows: list[Row]) -> int:
        """How many of a file's rows differ from their reviewer's last word."""
        last = {(*chart, one["reviewer"]): one["verdict"] for chart, own in self.entries.items() for one in own}
        return sum(last.get((*chart_of(row), row["reviewer"])) != row["verdict"] for row in rows)

    def with_entries(self, entries: list[Row]) -> "Ledger":
        first, file = (max(self.verdicts[name].to_pylist(), default=0) + 1 for name in ("entry", "file"))
        added = [entry | {"entry": number, "file": file} for number, entry in enumerate(entries, first)]
        return replace(self, verdicts=pa.concat_tables([self.verdicts, VERDICTS.from_rows(added)]))
