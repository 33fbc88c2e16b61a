"""What a source's plain values show about how to read its ambiguous ones, whichever batch they fall in.

`25/03/2024` shows how to read `01/02/2024`, and a score of 850 how to read one of 50. A batch goes by the signs that
it has seen, and notes those that it looked for in vain. If another batch saw one of these, the source is read again
with every sign known. That is rare, since most batches hold every sign.
"""

from dataclasses import dataclass, field


@dataclass
class Conventions:
    """A sign is any text that stands for one such fact, as `dmy /in/a.csv` does for a file whose days come first."""

    known: frozenset[str] = frozenset()  # from an earlier reading
    seen: set[str] = field(default_factory=set)
    missed: set[str] = field(default_factory=set)

    def saw(self, sign: str) -> None:
        self.seen.add(sign)

    def shows(self, sign: str) -> bool:
        """Whether the sign is known so far. If it is not, that is noted."""
        if sign in self.known or sign in self.seen:
            return True
        self.missed.add(sign)
        return False
