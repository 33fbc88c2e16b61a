"""PheNorm and MAP, written from their published descriptions."""

import numpy as np
from scipy import optimize
from scipy.special import expit, logit, ndtr

DROPOUT = 0.3
ALPHAS = np.linspace(0, 1.2, 25)
EM_ROUNDS = 200


def gaussian_mixture(values: np.ndarray, counts: np.ndarray) -> tuple[float, float, float, float]:
    """Two components with one variance, by EM: the upper one's share, both means, and the standard deviation."""
    upper = (values > np.average(values, weights=counts)).astype(float)
    for _ in range(EM_ROUNDS):
        share = float(np.clip(np.average(upper, weights=counts), 1e-6, 1 - 1e-6))
        low, high = (float(np.average(values, weights=counts * part + 1e-12)) for part in (1 - upper, upper))
        squares = upper * (values - high) ** 2 + (1 - upper) * (values - low) ** 2
        spread = max(float(np.sqrt(np.average(squares, weights=counts))), 1e-3)
        previous, upper = upper, expit(logit(share) + (high - low) * (values - (low + high) / 2) / spread**2)
        if np.abs(upper - previous).max() < 1e-5:
            break
    return share, low, high, spread


def _misfit(values: np.ndarray, counts: np.ndarray) -> float:
    """The area between the values' distribution function and the fitted mixture's."""
    share, low, high, spread = gaussian_mixture(values, counts)
    grid, order = np.linspace(values.min() - 3 * spread, values.max() + 3 * spread, 500), np.argsort(values)
    empirical = np.r_[0, np.cumsum(counts[order])][np.searchsorted(values[order], grid, "right")] / counts.sum()
    fitted = (1 - share) * ndtr((grid - low) / spread) + share * ndtr((grid - high) / spread)
    return float(np.trapezoid(np.abs(empirical - fitted), grid))


def fit_phenorm(named: np.ndarray, notes: np.ndarray, features: np.ndarray) -> tuple[float, float, np.ndarray, float]:
    """Log odds as an intercept, and weights on log(1 + named count), on the features and on log(1 + notes)."""
    seed, use = np.log1p(named), np.log1p(notes)
    patterns, counts = np.unique(np.c_[seed, use], axis=0, return_counts=True)
    alpha = min(ALPHAS, key=lambda alpha: _misfit(patterns[:, 0] - alpha * patterns[:, 1], counts))
    columns = np.c_[seed - alpha * use, features, use]
    # The regression on corrupted rows, in the limit of endless replicates, so that no random draw is needed.
    covariance = np.cov(columns, rowvar=False)
    corrupted = (1 - DROPOUT) * covariance + DROPOUT * np.diag(np.diag(covariance))
    beta = np.linalg.lstsq(corrupted, covariance[0], rcond=None)[0]
    share, low, high, spread = gaussian_mixture(columns @ beta, np.ones(len(columns)))
    beta *= (high - low) / spread**2
    intercept = logit(share) - (high - low) * (low + high) / 2 / spread**2
    return intercept, beta[0], beta[1:-1], beta[-1] - alpha * beta[0]


def _regression_mixture(y: np.ndarray, use: np.ndarray, counts: np.ndarray, poisson: bool) -> list[float]:
    """Two components that share a slope on `use`: the upper share, both intercepts, the slope and the variance."""
    upper = np.where(y > np.average(y, weights=counts), 0.9, 0.1)
    design = np.c_[np.repeat(np.eye(2), len(y), axis=0), np.tile(use - use.mean(), 2)]
    both, beta = np.tile(y, 2), np.r_[np.full(2, np.log(y.mean())), 0]
    for _ in range(EM_ROUNDS):
        weights = np.r_[1 - upper, upper] * np.tile(counts, 2)
        mean = np.exp(design @ beta) if poisson else design @ beta
        curvature = design.T * (weights * mean if poisson else weights) @ design + 1e-6 * np.eye(3)
        beta = beta + np.linalg.solve(curvature, design.T @ (weights * (both - mean))).clip(-1, 1)
        variance = max(float(np.average((both - design @ beta) ** 2, weights=weights)), 1e-3)
        share = float(np.clip(np.average(upper, weights=counts), 1e-6, 1 - 1e-6))
        fitted = [share, *(beta[:2] - beta[2] * use.mean()), beta[2], variance]
        upper = _posterior(y, use, np.array(fitted), poisson)
    return fitted if fitted[2] >= fitted[1] else [1 - share, fitted[2], fitted[1], *fitted[3:]]


def _posterior(y: np.ndarray, use: np.ndarray, fitted: np.ndarray, poisson: bool) -> np.ndarray:
    share, low, high, slope, variance = fitted
    if poisson:
        return expit(logit(share) + y * (high - low) - np.exp(slope * use) * (np.exp(high) - np.exp(low)))
    return expit(logit(share) + (high - low) * (y - slope * use - (low + high) / 2) / variance)


def map_probability(named: np.ndarray, notes: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    use = np.log1p(notes)
    mean = (
        _posterior(named, use, parameters[:5], True) + _posterior(np.log1p(named), use, parameters[5:10], False)
    ) / 2
    return np.where(named > 0, expit(logit(mean.clip(1e-9, 1 - 1e-9)) + parameters[10]), 0)


def fit_map(named: np.ndarray, notes: np.ndarray) -> tuple[np.ndarray, float]:
    """Parameters for `map_probability`, and the cutoff, from the patients who have a count."""
    patterns, counts = np.unique(np.c_[named, np.log1p(notes)], axis=0, return_counts=True)
    count, use = patterns.T
    mixtures = _regression_mixture(count, use, counts, True) + _regression_mixture(np.log1p(count), use, counts, False)
    prevalence = (mixtures[0] + mixtures[5]) / 2

    def gap(shift: float) -> float:
        return map_probability(named, notes, np.r_[mixtures, shift]).mean() - prevalence

    parameters = np.r_[mixtures, optimize.brentq(gap, -50, 50)]
    # Just under the quantile, so that patients who tie with it are in.
    return parameters, float(np.quantile(map_probability(named, notes, parameters), 1 - prevalence)) * (1 - 1e-6)
