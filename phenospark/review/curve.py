"""A smooth curve from the model's log odds to the share of cases, fitted to the drawn charts.

It is a Bayesian logistic regression on a level, a slope and a row of bumps, apart for the named and the unnamed. Its
prior is the model's own probability, so it stays near that where charts are few.
"""

import numpy as np
from scipy.special import expit, logit

DRAWS = 1000
KNOT_GAP = 1.5
KNOTS = np.arange(-9, 10, KNOT_GAP)  # the middles of the bumps, in log odds
SURE = 0.98  # no score makes a case likelier than this before charts have shown it
# Prior standard deviations of the curve's departure from the model, in log odds.
LEVEL_SPREAD, SLOPE_SPREAD, KNOT_SPREAD = 1.0, 0.3, 0.8


class Curve:
    def __init__(self, odds: np.ndarray, named: np.ndarray, charts: np.ndarray, cases: np.ndarray) -> None:
        """Each argument has an entry per group of like patients. `charts` and their `cases` are weighted counts."""
        bumps = np.exp(-(((odds.clip(KNOTS[0], KNOTS[-1])[:, None] - KNOTS) / KNOT_GAP) ** 2))
        terms = np.c_[np.full(len(odds), LEVEL_SPREAD), SLOPE_SPREAD * odds.clip(-6, 6), KNOT_SPREAD * bumps]
        self._prior = logit(SURE * expit(odds))
        self._terms = np.c_[terms * named[:, None], terms * ~named[:, None]]
        self._best, self._information = self._newton(charts, cases)

    def _newton(self, charts: np.ndarray, cases: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest coefficients, and what the charts add to their precision."""
        terms = self._terms
        best = np.zeros(terms.shape[1])
        for _ in range(100):
            shares = expit(self._prior + terms @ best)
            information = terms.T * (charts * shares * (1 - shares)) @ terms
            gradient = terms.T @ (cases - charts * shares) - best
            step = np.linalg.solve(information + np.eye(len(best)), gradient)
            best += step / max(1, np.abs(terms @ step).max())
            if np.abs(step).max() < 1e-6:
                break
        return best, information

    def shares(self, growth: int = 1) -> np.ndarray:
        """Each group's share of cases: the estimate in the first row, then draws by Laplace's approximation.

        With `growth`, the draws are as close together as that many times the charts would make them.
        """
        size = len(self._best)
        root = np.linalg.cholesky(np.linalg.inv(growth * self._information + np.eye(size)))
        noise = np.vstack([np.zeros(size), np.random.default_rng(0).standard_normal((DRAWS, size))])
        return expit(self._prior + (self._best + noise @ root.T) @ self._terms.T)


def effective_weights(weights: np.ndarray, odds: np.ndarray, named: np.ndarray) -> np.ndarray:
    """The charts' weights, scaled so that those of about one score count as Kish's effective number of them."""
    keys = odds.clip(KNOTS[0], KNOTS[-1]) // KNOT_GAP * 2 + named
    _, band = np.unique(keys, return_inverse=True)
    total, squares = np.bincount(band, weights), np.bincount(band, weights**2)
    return weights * (total / squares.clip(1e-12))[band]
