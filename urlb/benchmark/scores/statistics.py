"""Aggregates of normalised scores [tasks, seeds], after Agarwal et al. (2021), and intervals.

Each statistic takes run weights [..., tasks, seeds] of mean 1, or the scalar 1.
"""

from collections.abc import Callable, Sequence

import numpy as np

MIN_INTERVAL_SEEDS = 3
MIN_ONE_DOMAIN_SEEDS = 5
"""For statistics other than the IQM. Fewer pretraining runs too often all fall in one mode."""
ONE_DOMAIN_VARIANCE_MARGIN = 0.5
"""The fraction of the variance of independent runs that is added within one domain, where the
jackknife alone is too narrow for non-Gaussian pretraining. Calibrated by simulation."""
MAX_JACKKNIFE_GROUPS = 20
"""More seeds than this are deleted in groups, which keeps the time linear in the seed count."""
Weights = np.ndarray | int
Statistic = Callable[[np.ndarray, Weights], np.ndarray]
Interval = tuple[float, float]
NO_INTERVAL = np.nan, np.nan


def compute_iqm(scores: np.ndarray, weights: Weights = 1) -> np.ndarray:
    """Returns the 25% trimmed mean of all runs, as `scipy.stats.trim_mean` does at weight 1."""
    order, trimmed_count = scores.argsort(axis=None), scores.size // 4
    flat_weights = (weights * np.ones_like(scores)).reshape(*np.shape(weights)[:-2], -1)
    cumulative = flat_weights[..., order].cumsum(-1)
    kept = np.diff(
        cumulative.clip(trimmed_count, scores.size - trimmed_count), prepend=trimmed_count
    )
    return kept @ scores.ravel()[order] / (scores.size - 2 * trimmed_count)


def compute_mean(scores: np.ndarray, weights: Weights = 1) -> np.ndarray:
    return (scores * weights).mean(axis=(-2, -1))


AGGREGATES: dict[str, Statistic] = {
    "iqm": compute_iqm,
    "mean": compute_mean,
    "median": lambda scores, weights: np.median((scores * weights).mean(axis=-1), axis=-1),
    "optimality_gap": lambda scores, weights: compute_mean(np.maximum(1 - scores, 0), weights),
}


def compute_performance_profile(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Returns the fraction of runs above each threshold."""
    return (scores.ravel() > thresholds[:, None]).mean(axis=1)


def compute_interval(statistic: Statistic, scores: np.ndarray, domains: Sequence[str]) -> Interval:
    """Returns a 95% Student t interval with a jackknife standard error."""
    if scores.shape[1] < _get_min_seed_count(statistic, domains):
        return NO_INTERVAL
    return _make_interval(
        float(statistic(scores, 1)), _compute_jackknife_terms(statistic, scores, domains)
    )


def compute_iqm_change_interval(
    old: np.ndarray, new: np.ndarray, domains: Sequence[str]
) -> Interval:
    """Returns Welch's 95% interval for the IQM of `new` minus that of `old`."""
    if min(old.shape[1], new.shape[1]) < MIN_INTERVAL_SEEDS:
        return NO_INTERVAL
    terms = [
        term
        for scores in (old, new)
        for term in _compute_jackknife_terms(compute_iqm, scores, domains)
    ]
    return _make_interval(float(compute_iqm(new) - compute_iqm(old)), terms)


def compute_improvement_probability(
    old: np.ndarray, new: np.ndarray, domains: Sequence[str]
) -> tuple[float, Interval]:
    """Returns P(a run of `new` beats one of `old` on a random task), and its 95% interval."""
    win_rates = _compute_win_rates(new, old), _compute_win_rates(old, new)
    probability = float(win_rates[0].mean())
    if min(old.shape[1], new.shape[1]) < _get_min_seed_count(compute_mean, domains):
        return probability, NO_INTERVAL
    terms = [
        term
        for rates in win_rates
        for term in _compute_jackknife_terms(compute_mean, rates, domains)
    ]
    low, high = _make_interval(probability, terms)
    # If one side wins every pair, the variance is 0 and says nothing about the uncertainty.
    return probability, (max(low, 0), min(high, 1)) if high - low > 1e-9 else NO_INTERVAL


def _get_min_seed_count(statistic: Statistic, domains: Sequence[str]) -> int:
    needs_more = _is_one_domain(domains) and statistic is not compute_iqm
    return MIN_ONE_DOMAIN_SEEDS if needs_more else MIN_INTERVAL_SEEDS


def _is_one_domain(domains: Sequence[str]) -> bool:
    """Whether there are several tasks, and all of them share their pretraining."""
    return len(domains) > len(set(domains)) == 1


def _compute_win_rates(scores: np.ndarray, opponents: np.ndarray) -> np.ndarray:
    """Returns the fraction of its task's `opponents` that each run beats. A tie counts half."""
    counts = [
        row.searchsorted(values, "left") + row.searchsorted(values, "right")
        for values, row in zip(scores, np.sort(opponents), strict=True)
    ]
    return np.array(counts) / (2 * opponents.shape[1])


def _compute_jackknife_terms(
    statistic: Statistic, scores: np.ndarray, domains: Sequence[str]
) -> list[tuple[float, int]]:
    """Returns each domain's term of the statistic's variance, and its degrees of freedom.

    A domain's tasks share each seed's pretraining, so a seed is deleted from all of them at once.
    """
    group_count = min(scores.shape[1], MAX_JACKKNIFE_GROUPS)
    kept = np.arange(scores.shape[1]) % group_count != np.arange(group_count)[:, None]
    seed_weights = (kept / kept.mean(axis=1, keepdims=True))[:, None]  # [groups, 1, seeds]
    terms, degrees = [], group_count - 1
    if statistic is compute_iqm and len(scores) == 1:  # Whole seeds are trimmed (Tukey-McLaughlin).
        degrees -= 2 * (group_count // 4)
    for domain in dict.fromkeys(domains):
        weights = np.where((np.array(domains) == domain)[:, None], seed_weights, 1)
        terms.append((statistic(scores, weights).var() * (group_count - 1), degrees))
    if _is_one_domain(domains):
        task_terms = _compute_jackknife_terms(
            statistic, scores, list(map(str, range(len(domains))))
        )
        independent_variance = sum(variance for variance, _ in task_terms)
        return [(terms[0][0] + ONE_DOMAIN_VARIANCE_MARGIN * independent_variance, degrees)]
    return terms


def _make_interval(estimate: float, terms: list[tuple[float, int]]) -> Interval:
    variances, degrees = np.array(terms).T
    if not (variance := variances.sum()):
        return estimate, estimate
    welch_degrees = 1 / ((variances / variance) ** 2 / degrees).sum()
    margin = float(compute_t_critical_value(welch_degrees) * variance**0.5)
    return estimate - margin, estimate + margin


def compute_t_critical_value(degrees: float) -> float:
    """Returns `scipy.stats.t.ppf(0.975, degrees)`. SciPy is too slow to import here."""
    # With t = sqrt(degrees) tan(angle), the density is proportional to cos(angle)^(degrees - 1).
    angles = np.linspace(0, min(np.pi / 2, 10 / degrees**0.5), 4001)
    mass = (np.cos((angles[:-1] + angles[1:]) / 2) ** (degrees - 1)).cumsum()
    return degrees**0.5 * np.tan(np.interp(0.95 * mass[-1], mass, angles[1:]))
