"""Counts that are safe to share.

Hiding small counts is not enough, since a total less its other parts gives them back, and so does last night's report.
So every count is rounded, and every share, bar and difference is computed from rounded counts.
"""

SMALL = 10


def rounded(count: float) -> int:
    """To the nearest ten; 0 for a count that must not be shown."""
    return 0 if count <= SMALL else int(count / 10 + 0.5) * 10


def about(count: float) -> str:
    return {0: f"≤{SMALL}", SMALL: "11–14"}.get(rounded(count), f"{rounded(count):,}")


def share(part: float, whole: float) -> str:
    return f"{rounded(part) / rounded(whole):.1%}" if rounded(part) and rounded(whole) else "–"


def is_small(*counts: float) -> bool:
    return any(0 < count <= SMALL for count in counts)
