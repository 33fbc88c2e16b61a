"""A Bayesian logistic regression of the verdicts, whose prior is the label-free model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from scipy import sparse
from scipy.special import expit, logit

WRONG_SHARES = np.array([[0.005], [0.05], [0.15]])  # assumed: one of these shares of the verdicts is wrong
WRONG_PRIOR = np.array([0.5, 0.2, 0.3])
FOLDS = 10
LOWEST_CUTOFF = 0.22  # under it, a few wrong verdicts could let in everyone who has no evidence


@dataclass(frozen=True)
class Regression:
    """A row per chart. A score is the label-free one, plus the terms times the changes to their weights."""

    scores: np.ndarray
    terms: sparse.csr_array
    verdicts: np.ndarray
    drawn: np.ndarray  # whether `sample` drew the chart
    directions: sparse.csr_array  # terms by the independent ways in which they may change, each of a prior's spread
    lowest: np.ndarray  # the lowest change that is allowed, for each term
    mean_probability: float  # the mean label-free probability of all patients

    @cached_property
    def _design(self) -> sparse.csr_array:
        """Charts by directions, and a last column that is an intercept for the charts that were not drawn.

        Those may have been picked for being cases. The less they look like the other patients, the freer it is.
        """
        picked = ~self.drawn
        unlike = logit(expit(self.scores[picked]).mean()) - logit(self.mean_probability) if picked.any() else 0
        spread = min(0.3 + 3 * abs(unlike), 10)
        return sparse.hstack([self.terms @ self.directions, spread * picked[:, None]], format="csr")

    def changes(self) -> np.ndarray:
        """To each term's weight."""
        return self._fit(np.ones(len(self.scores), bool))

    def cross_validated(self) -> np.ndarray:
        """Each chart's score from a fit that has not seen its verdict."""
        scores, folds = self.scores.copy(), np.arange(len(self.scores)) % FOLDS
        for fold in np.unique(folds):
            scores += (folds == fold) * (self.terms @ self._fit(folds != fold))
        return scores

    def _fit(self, used: np.ndarray) -> np.ndarray:
        """The likeliest changes, given the `used` charts. The share of wrong verdicts is summed out."""
        design, scores = self._design[used], self.scores[used]
        signs = np.where(self.verdicts[used], 1.0, -1.0)
        transposed = design.T.tocsr()

        def loss(steps: np.ndarray) -> tuple[float, np.ndarray]:
            """The negative log posterior of a step in each direction, and its gradient."""
            right = expit(signs * (scores + design @ steps))
            chances = WRONG_SHARES + (1 - 2 * WRONG_SHARES) * right
            log_likelihoods = np.log(chances).sum(axis=1) + np.log(WRONG_PRIOR)
            total = np.logaddexp.reduce(log_likelihoods)
            posterior = np.exp(log_likelihoods - total)  # of each share of wrong verdicts
            slopes = posterior @ ((1 - 2 * WRONG_SHARES) / chances) * right * (1 - right) * signs
            return steps @ steps / 2 - total, steps - transposed @ slopes

        start = np.zeros(design.shape[1])
        best = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"gtol": 0.01})
        return np.maximum(self.directions @ best.x[:-1], self.lowest)


def best_cutoff(scores: np.ndarray, patients: np.ndarray) -> float:
    """The log odds at which the expected F1 is highest. As a probability, that is half of that F1."""
    chances, cutoff = expit(scores), LOWEST_CUTOFF
    for _ in range(10):
        members = patients * (chances > cutoff)
        cutoff = max(members @ chances / (members.sum() + patients @ chances), LOWEST_CUTOFF)
    return float(logit(cutoff))
