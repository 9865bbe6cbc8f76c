"""Run this file as a script to print the coverage table of docs/comparing.md."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from urlb.benchmark.scores import statistics

DOMAINS = ["walker"] * 4 + ["quadruped"] * 4 + ["jaco"] * 4
MATRICES = arrays(float, array_shapes(min_dims=2, max_dims=2), elements=st.integers(-4, 4))
NOISES = {  # Each has mean 0 and variance 1.
    "gaussian": lambda rng, shape: rng.normal(size=shape),
    "uniform": lambda rng, shape: rng.uniform(-(3**0.5), 3**0.5, shape),
    "bimodal": lambda rng, shape: rng.choice([-0.95, 0.95], shape) + rng.normal(0, 0.312, shape),
}
IMPROVEMENT = 0.05


def simulate_scores(rng, noise, seed_count, domains=DOMAINS):
    """Each seed's pretraining shifts all tasks of its domain."""
    indices = np.unique(domains, return_inverse=True)[1]
    shared = NOISES[noise](rng, (indices.max() + 1, seed_count))[indices]
    independent = NOISES[noise](rng, (len(domains), seed_count))
    return np.linspace(0.4, 0.8, len(domains))[:, None] + 0.12 * shared + 0.08 * independent


def measure_coverage(noise, seed_count, trial_count, domains=DOMAINS):
    """Returns the fraction of each kind of interval that contains the population's value."""
    rng = np.random.default_rng(0)
    population = simulate_scores(rng, noise, 50_000, domains)
    expected = {
        "iqm": scipy.stats.trim_mean(population, 0.25, axis=None),
        "mean": population.mean(),
        "median": np.median(population.mean(axis=1)),
        "optimality_gap": np.maximum(1 - population, 0).mean(),
        "change": IMPROVEMENT,
        "probability": (population[:, 1:] + IMPROVEMENT > population[:, :-1]).mean(),
    }
    is_covered = {name: [] for name in expected}
    for _ in range(trial_count):
        old, new = (simulate_scores(rng, noise, seed_count, domains) + x for x in (0, IMPROVEMENT))
        intervals = {
            name: statistics.compute_interval(statistic, old, domains)
            for name, statistic in statistics.AGGREGATES.items()
        }
        intervals["change"] = statistics.compute_iqm_change_interval(old, new, domains)
        intervals["probability"] = statistics.compute_improvement_probability(old, new, domains)[1]
        for name, (low, high) in intervals.items():
            if not np.isnan(low):
                is_covered[name].append(low <= expected[name] <= high)
    return {name: np.mean(trials) for name, trials in is_covered.items() if trials}


def test_aggregates_by_hand():
    scores = np.array([[0, 0.2], [0.4, 0.6], [0.8, 1.0], [1.0, 4.0]])
    actual = {name: statistic(scores, 1) for name, statistic in statistics.AGGREGATES.items()}
    assert actual == pytest.approx({"iqm": 0.7, "mean": 1, "median": 0.7, "optimality_gap": 0.375})


def test_a_profile_counts_the_runs_strictly_above_each_threshold():
    scores, thresholds = np.array([[0, 0.5], [0.5, 2]]), np.array([-1, 0, 0.5, 2])
    assert statistics.compute_performance_profile(scores, thresholds).tolist() == [1, 0.75, 0.25, 0]


def test_probability_of_improvement_by_hand():
    # On the first task new wins 2 of 6 pairs and ties 1; on the second it wins all.
    old, new = np.array([[1, 3], [0, 0]]), np.array([[0, 2, 3], [1, 1, 1]])
    probability, _ = statistics.compute_improvement_probability(old, new, ["a", "b"])
    assert probability == pytest.approx((2.5 / 6 + 1) / 2)


@given(MATRICES)
def test_iqm_and_probability_of_improvement_match_scipy(scores):
    expected_iqm = scipy.stats.trim_mean(scores, 0.25, axis=None)
    assert statistics.compute_iqm(scores) == pytest.approx(expected_iqm)
    old = np.tile([-1.0, 0, 2], (len(scores), 1))
    wins = scipy.stats.mannwhitneyu(scores, old, axis=1, method="asymptotic").statistic
    probability, _ = statistics.compute_improvement_probability(old, scores, ["a"] * len(scores))
    assert probability == pytest.approx(wins.mean() / scores.shape[1] / 3)


@given(st.floats(2, 10_000))
def test_the_critical_value_matches_scipy(degrees):
    expected = scipy.stats.t.ppf(0.975, degrees)
    assert statistics.compute_t_critical_value(degrees) == pytest.approx(expected, rel=2e-6)


def test_copies_of_a_task_in_one_domain_count_once_and_a_change_has_welchs_interval():
    old, new = np.array([0.1, 0.2, 0.6]), np.array([0.5, 0.55, 0.7])
    copies = np.tile([0.1, 0.2, 0.6, 0.3, 0.9], (4, 1))
    interval = statistics.compute_interval(statistics.compute_mean, copies, ["a"] * 4)
    # Four independent tasks would have a quarter of the variance, and half of that is added.
    error = scipy.stats.sem(copies[0]) * 1.125**0.5
    assert interval == pytest.approx(scipy.stats.t.interval(0.95, 4, 0.42, error), abs=1e-6)
    welch = scipy.stats.ttest_ind(new, old, equal_var=False).confidence_interval()
    assert statistics.compute_iqm_change_interval(old[None], new[None], ["a"]) == pytest.approx(
        welch
    )


def test_one_task_has_the_degrees_of_freedom_of_its_untrimmed_seeds():
    # Deleting a seed of 0, 1, 2, 3, 4 gives the IQMs 2.5, 29 / 12, 2, 19 / 12 and 1.5.
    error = (4 * np.var([2.5, 29 / 12, 2, 19 / 12, 1.5])) ** 0.5
    actual = statistics.compute_interval(statistics.compute_iqm, np.arange(5.0)[None], ["a"])
    assert actual == pytest.approx(scipy.stats.t.interval(0.95, 2, 2, error), rel=1e-5)


def test_a_probability_of_one_has_no_interval():
    old = np.array([[1.0, 2, 3]])
    probability, interval = statistics.compute_improvement_probability(old, old + 5, ["a"])
    assert probability == 1 and np.isnan(interval).all()


def test_many_seeds_are_deleted_in_groups():
    scores = np.random.default_rng(0).normal(size=(1, 1000))
    group_means = scores.reshape(-1, statistics.MAX_JACKKNIFE_GROUPS).mean(axis=0)
    expected = scipy.stats.ttest_1samp(group_means, 0).confidence_interval()
    assert statistics.compute_interval(statistics.compute_mean, scores, ["a"]) == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("noise", "seed_count"), [*((noise, 3) for noise in NOISES), ("bimodal", 5), ("gaussian", 10)]
)
def test_every_interval_covers_93_to_98_percent(noise, seed_count):
    coverage = measure_coverage(noise, seed_count, 1000)
    assert all(0.93 <= fraction <= 0.98 for fraction in coverage.values()), coverage


@pytest.mark.parametrize("noise", ["gaussian", "bimodal"])
def test_three_seeds_of_one_domain_give_only_the_iqms_intervals(noise):
    coverage = measure_coverage(noise, 3, 1000, DOMAINS[:4])
    assert set(coverage) == {"iqm", "change"}
    assert all(0.93 <= fraction <= 0.98 for fraction in coverage.values()), coverage


if __name__ == "__main__":
    for task_count in 12, 4, 1:
        for seed_count in 3, 5, 10:
            results = [measure_coverage(n, seed_count, 1000, DOMAINS[:task_count]) for n in NOISES]
            cells = ["/".join(f"{100 * r[name]:.1f}" for r in results) for name in results[0]]
            print(task_count, seed_count, *cells, sep=" | ", flush=True)
