"""What the ledger says of the review itself: its rounds, and how well the reviewers agree."""

from collections import defaultdict
from itertools import combinations

import numpy as np

from phenospark.review.ledger import Ledger, Row


def rounds(ledger: Ledger) -> list[Row]:
    """Per phenotype and round: the charts drawn and read, the reviewers, and the day of the last verdict."""
    drawn, read = defaultdict(list), defaultdict(list)
    for row in ledger.draws:
        drawn[row["phenotype"], row["round"]].append(row)
    for row in ledger.verdicts.to_pylist():
        read[row["phenotype"], row["round"]].append(row)
    return [
        {
            "phenotype": name,
            "round": number,
            "drawn": len(drawn[name, number]),
            "read": len({row["patient_id"] for row in read[name, number]}),
            "reviewers": len({row["reviewer"] for row in read[name, number]}),
            "recorded": max((row["recorded"] for row in read[name, number]), default=None),
        }
        for name, number in sorted({*drawn, *read})
    ]


def agreement(ledger: Ledger) -> list[Row]:
    """Per phenotype and pair of reviewers. Only first verdicts count: later ones may follow a talk between them."""
    said = defaultdict(list)
    for (name, _), entries in ledger.entries.items():
        first_round = [one for one in entries if one["round"] == entries[0]["round"]]
        firsts = {one["reviewer"]: one["verdict"] for one in reversed(first_round)}
        for pair in combinations(sorted(who for who in firsts if firsts[who] is not None), 2):
            said[name, pair].append([firsts[who] for who in pair])
    return [
        {
            "phenotype": name,
            "reviewers": " and ".join(pair),
            "charts": len(both),
            "agreed": sum(one == other for one, other in both),
            "kappa": kappa(*np.array(both).T),
        }
        for (name, pair), both in sorted(said.items())
    ]


def kappa(one: np.ndarray, other: np.ndarray) -> float | None:
    """Cohen's kappa. It is undefined where both reviewers gave one and the same verdict throughout."""
    by_chance = one.mean() * other.mean() + (1 - one.mean()) * (1 - other.mean())
    return None if by_chance == 1 else float(((one == other).mean() - by_chance) / (1 - by_chance))
