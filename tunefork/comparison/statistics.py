"""Intervals and tests.

Samples are arrays with a row for each repeat and a column for each target, and perhaps further
axes. A run that failed is NaN, and is left out; each target keeps the same weight.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import scipy  # which loads `scipy.stats` on first use: it is slow, and workers need none of it

from tunefork.comparison.targets import Floats

ALPHA = 0.05
RESAMPLES = 2000
FEWEST_SIGNS = 6
"""Fewer differences than this all have one sign by chance more often than `ALPHA`."""


@dataclass(frozen=True)
class Estimate:
    """A mean over repeats and targets, with its 95% bootstrap confidence interval.

    Attributes:
        mean: The mean.
        low: The lower end of the interval.
        high: The upper end of the interval.
    """

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Difference:
    """A significance test of two searchers, as `Comparison.differences` returns it.

    The p-values are corrected for the number of pairs by Holm's method.

    Attributes:
        first: The label of the first searcher.
        second: The label of the second searcher.
        difference: The first searcher's mean minus the second's.
        p: The p-value for a difference on these targets, from a paired t-test over the repeats.
        p_across_targets: The p-value for a difference that generalises to other targets, from
            Wilcoxon's signed-rank test over the targets. It is None with too few targets.
        effect_size: Vargha and Delaney's A, the probability that a run of the first searcher beats
            a run of the second.
    """

    first: str
    second: str
    difference: float
    p: float
    p_across_targets: float | None
    effect_size: float

    @property
    def significant(self) -> bool:
        """Whether `p` is below 0.05."""
        return self.p < ALPHA

    def reversed(self) -> "Difference":
        return replace(
            self,
            first=self.second,
            second=self.first,
            difference=-self.difference,
            effect_size=1 - self.effect_size,
        )


@dataclass(frozen=True)
class RankTest:
    """Friedman's test of whether the searchers rank alike, as `Comparison.friedman` returns it.

    Attributes:
        statistic: The test statistic.
        p: The p-value.
        ranks: Each searcher's mean rank over the targets, where 1 is the best.
        critical_difference: The smallest significant difference in mean rank, by Nemenyi's test, or
            with `against` by the Bonferroni–Dunn test.
        against: The label of the searcher that the others are tested against, or None.
    """

    statistic: float
    p: float
    ranks: dict[str, float]
    critical_difference: float
    against: str | None

    @property
    def significant(self) -> bool:
        """Whether `p` is below 0.05."""
        return self.p < ALPHA

    def groups(self) -> list[list[str]]:
        """The largest groups, best first, in which no searcher differs (from `against`)."""
        order = sorted(self.ranks, key=self.ranks.__getitem__)
        if not self.significant:
            return [order]
        groups: list[list[str]] = []
        for searcher in [self.against] if self.against else order:
            lowest = -self.critical_difference if self.against else 0
            gaps = {other: self.ranks[other] - self.ranks[searcher] for other in order}
            group = [other for other in order if lowest <= gaps[other] <= self.critical_difference]
            if len(group) > 1 and not (groups and group[-1] == groups[-1][-1]):
                groups.append(group)
        return groups


def target_means(samples: Floats) -> Floats:
    """The mean of the finished runs on each target."""
    return np.asarray(np.ma.masked_where(np.isnan(samples), samples).mean(axis=0).filled(np.nan))


def mean(samples: Floats) -> Floats:
    """The mean over the repeats, and then over the targets."""
    return np.asarray(target_means(samples).mean(axis=0))


def interval(samples: Floats) -> tuple[Floats, Floats]:
    """The percentile bootstrap interval of the `mean`."""
    if np.isnan(samples).any():
        # No repeat need be complete, so each target is resampled apart. Their runs are independent.
        columns = enumerate(map(finished, samples.swapaxes(0, 1)))
        means = sum(_resampled_means(runs, seed) for seed, runs in columns) / samples.shape[1]
    else:
        means = _resampled_means(samples.mean(axis=1), 0)
    low, high = np.quantile(means, [ALPHA / 2, 1 - ALPHA / 2], axis=0)
    return low, high


def finished(runs: Floats) -> Floats:
    """One target's rows, without those that are NaN."""
    return np.asarray(runs[~np.isnan(runs).reshape(len(runs), -1).all(axis=1)])


def _resampled_means(runs: Floats, seed: int) -> Floats:
    if not len(runs):
        return np.full((RESAMPLES, *runs.shape[1:]), np.nan)
    return _weights(len(runs), seed) @ runs


@lru_cache(maxsize=16)
def _weights(repeats: int, seed: int) -> Floats:
    """Each repeat's share of each resample; seeded, so that the same runs give the same report."""
    counts = np.random.default_rng(seed).multinomial(repeats, [1 / repeats] * repeats, RESAMPLES)
    return counts / repeats


def estimate(samples: Floats) -> Estimate:
    samples = samples.reshape(len(samples), -1)
    low, high = interval(samples)
    return Estimate(float(mean(samples)), float(low), float(high))


def mean_ranks(samples: Mapping[str, Floats]) -> dict[str, float]:
    """Each searcher's rank on a target, 1 being the best, as a mean over targets (the columns)."""
    return dict(zip(samples, _ranks(samples).mean(axis=1).tolist(), strict=True))


def _ranks(samples: Mapping[str, Floats]) -> Floats:
    means = np.array([target_means(values) for values in samples.values()])
    return np.asarray(scipy.stats.rankdata(-means.round(12), axis=0))


def friedman(samples: Mapping[str, Floats], against: str | None = None) -> RankTest:
    """Friedman's test, with the targets (the columns) as its blocks."""
    ranks = _ranks(samples)
    searchers, targets = ranks.shape
    if not np.ptp(ranks):
        statistic, p = 0.0, 1.0
    elif searchers == 2:  # the test is then the sign test, which SciPy has separately
        wins, losses = (int(count) for count in (ranks == 1).sum(axis=1))
        statistic = (wins - losses) ** 2 / (wins + losses)
        p = float(scipy.stats.binomtest(wins, wins + losses).pvalue)
    else:
        statistic, p = map(float, scipy.stats.friedmanchisquare(*ranks))
    difference = _critical_range(searchers, bool(against)) / math.sqrt(targets)
    return RankTest(statistic, p, mean_ranks(samples), difference, against or None)


def _critical_range(searchers: int, against: bool) -> float:
    """The critical difference of ranks on one target. It falls with the root of their number."""
    if against:
        quantile = scipy.stats.norm.isf(ALPHA / 2 / (searchers - 1))
    else:
        quantile = scipy.stats.studentized_range.isf(ALPHA, searchers, np.inf) / math.sqrt(2)
    return float(quantile) * math.sqrt(searchers * (searchers + 1) / 6)


def targets_needed(searchers: int, against: bool) -> dict[str, int]:
    """For each test over targets, the fewest with which it can be significant at all."""
    pairs = searchers - 1 if against else math.comb(searchers, 2)
    critical_range = _critical_range(searchers, against)

    def fewest(suffice: Callable[[int], bool]) -> int:
        return next(filter(suffice, itertools.count(2)))

    def least_friedman_p(targets: int) -> float:
        if searchers == 2:
            return 2 * 0.5**targets
        return float(scipy.stats.chi2.sf(targets * (searchers - 1), searchers - 1))

    return {
        "Friedman's test": fewest(lambda n: least_friedman_p(n) < ALPHA),
        "the critical difference": fewest(lambda n: critical_range / n**0.5 < searchers - 1),
        "Wilcoxon's test": fewest(lambda n: pairs * 2 * 0.5**n < ALPHA),
    }


def differences(samples: Mapping[str, Floats], against: str | None = None) -> list[Difference]:
    """Test every pair of searchers, or each against one."""
    pairs = list(_pairs(samples, against))
    gaps = [_mean_gaps(samples[a], samples[b]) for a, b in pairs]
    here = holm([_p_of_zero_mean(samples[a] - samples[b]) for a, b in pairs])
    across: list[float] | list[None] = [None] * len(pairs)
    if gaps and len(gaps[0]) >= FEWEST_SIGNS:
        across = holm(list(map(_p_of_signed_ranks, gaps)))
    return [
        Difference(a, b, float(gap.mean()), p, p_across, _effect_size(samples[a], samples[b]))
        for (a, b), gap, p, p_across in zip(pairs, gaps, here, across, strict=True)
    ]


def _mean_gaps(first: Floats, second: Floats) -> Floats:
    """On each target, over the repeats that both finished if there are any, as in the t-test."""
    paired = target_means(first - second)
    return np.where(np.isnan(paired), target_means(first) - target_means(second), paired)


def _pairs(samples: Mapping[str, Floats], against: str | None) -> Iterator[tuple[str, str]]:
    if against:
        return ((searcher, against) for searcher in samples if searcher != against)
    return itertools.combinations(samples, 2)


def _effect_size(first: Floats, second: Floats) -> float:
    """Vargha and Delaney's A on each target, from the sum of ranks, as a mean over the targets."""
    both = np.concatenate([first, second]).round(12)
    ranks = scipy.stats.rankdata(both, axis=0, nan_policy="omit")[: len(first)]
    m, n = (np.count_nonzero(~np.isnan(runs), axis=0) for runs in (first, second))
    return float(np.mean((np.nanmean(ranks, axis=0) - (m + 1) / 2) / n))


def tied_with_best(samples: Mapping[str, Floats]) -> set[str]:
    """The searchers with the highest means, down to the first that is significantly worse."""
    best, *others = sorted(samples, key=lambda searcher: -float(mean(samples[searcher])))
    gaps = [samples[best] - samples[other] for other in others]
    # A gap that is the same in every repeat cannot be tested, but it is no tie.
    tested = [
        0.0 if np.ptp(gap.mean(axis=1)) < 1e-12 < gap.mean() else _p_of_zero_mean(gap)
        for gap in gaps
    ]
    p_values = dict(zip(others, holm(tested), strict=True))
    return {best, *itertools.takewhile(lambda other: p_values[other] >= ALPHA, others)}


def holm(p_values: list[float]) -> list[float]:
    """P-values corrected so that the chance of any false finding among them is at most `ALPHA`."""
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    factors = np.arange(len(order), 0, -1)
    corrected[order] = np.maximum.accumulate(np.take(p_values, order) * factors)
    return [min(1.0, p) for p in corrected.tolist()]


def _p_of_zero_mean(gaps: Floats) -> float:
    """A two-sided t-test. With failed runs, it adds up the targets' variances as Welch's does."""
    groups = list(map(finished, gaps.T)) if np.isnan(gaps).any() else [gaps.mean(axis=1)]
    counts = np.array(list(map(len, groups)))
    if counts.min() < 2 or abs(total := sum(group.mean() for group in groups)) <= 1e-12:
        return 1.0
    variances = np.array([group.var(ddof=1) for group in groups]) / counts
    if (error := math.sqrt(variances.sum())) <= 1e-9 * abs(total):
        # With no spread t is infinite, but a few samples could be equal by chance.
        return 0.0 if counts.min() >= FEWEST_SIGNS else 1.0
    freedom = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum()
    return float(2 * scipy.stats.t.sf(abs(total) / error, freedom))


def p_against_random(gaps: Floats, spread: float) -> float:
    """A two-sided t-test that uses at least `spread`, random search's standard deviation.

    Where most random runs find the optimum, a sample may hold none of the few that miss it. Its
    own variance would then be too low, and random search would test as better than itself.
    """
    gaps = finished(gaps)
    if len(gaps) < 2 or np.allclose(gaps, 0, atol=1e-12):
        return 1.0
    error = max(float(gaps.std(ddof=1)), spread, 1e-12) / np.sqrt(len(gaps))
    return float(2 * scipy.stats.t.sf(abs(gaps.mean()) / error, len(gaps) - 1))


def _p_of_signed_ranks(gaps: Floats) -> float:
    gaps = gaps[abs(gaps) > 1e-12]
    return float(scipy.stats.wilcoxon(gaps).pvalue) if len(gaps) > 1 else 1.0
