"""Computes the statistics that the tables and plots show from a comparison's runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tunefork.comparison import statistics
from tunefork.comparison.data import ComparisonData, Run, SettingScore
from tunefork.comparison.labels import varying_settings
from tunefork.comparison.methodology import Methodology, Performance
from tunefork.comparison.scoring.scorer import Scorer, overhead
from tunefork.comparison.statistics import Difference, Estimate, RankTest, estimate
from tunefork.comparison.targets import Floats
from tunefork.tuner.errors import InputError
from tunefork.tuner.search.protocols import Indices

MEASURES = {"score": "score", "fraction": "final fraction"}
"""What searchers are tested by, and how a table names it."""
Measure = Callable[[Scorer, Sequence[Run]], Floats]


@dataclass(frozen=True)
class Summary:
    """One searcher's statistics, as `Comparison.summary` returns them.

    Attributes:
        fraction: The fraction of the optimum at each checkpoint: the optimum's cost divided by the
            best cost found so far.
        reached: The fraction of the runs that came within 5% of the optimum.
        evaluations_to_reach: The median number of evaluations needed to come within 5%. It is None
            if fewer than half of the runs did.
        score: A mean over evaluations, which is 0 for random search and 1 for finding the optimum
            at once.
        score_in_time: The same score, as a mean over simulated time.
        rank: The searcher's rank by score, where 1 is the best.
        overhead: The searcher's own seconds for each evaluation, as the median over the runs. It is
            None if that was not recorded.
        methodology: The score of Willemsen et al., if the comparison follows their methodology.
    """

    fraction: dict[float, Estimate]
    reached: float
    evaluations_to_reach: float | None
    score: Estimate
    score_in_time: Estimate
    rank: float
    overhead: float | None = None
    methodology: Estimate | None = None


class Analysis:
    """A comparison's statistics. Each searcher's samples are arrays of repeats × targets."""

    def __init__(self, data: ComparisonData, at: Sequence[float] | None = None) -> None:
        self.data = data
        self.settings = data.settings
        self.checkpoints = data.settings.checkpoints(at)
        self.scorers = [Scorer(target, data.settings) for target in data.targets]
        self.labels = data.short_labels()
        """The label to show for each searcher."""
        self.against = data.against if data.against in data.searchers else None
        self._summaries: dict[int | None, dict[str, Summary]] = {}

    def runs(self, searcher: str, scorer: Scorer) -> Sequence[Run]:
        return self.data.searchers[searcher].runs[scorer.target.name]

    @cached_property
    def fractions(self) -> dict[str, Floats]:
        """The fraction of the optimum, with a third axis for the checkpoints."""
        return self._sample(lambda scorer, runs: scorer.fraction(scorer.at(runs, self.checkpoints)))

    @cached_property
    def finals(self) -> dict[str, Floats]:
        """The fraction of the optimum at the end of the budget."""
        return {searcher: values[..., -1] for searcher, values in self.fractions.items()}

    @cached_property
    def scores(self) -> dict[str, Floats]:
        return self._sample(Scorer.score)

    @cached_property
    def scores_in_time(self) -> dict[str, Floats]:
        return self._sample(Scorer.score_in_time)

    @cached_property
    def methodologies(self) -> list[Methodology]:
        """One for each target; empty in a comparison that does not follow the methodology."""
        cutoff = self.settings.cutoff
        return [Methodology(target, cutoff) for target in self.data.targets] if cutoff else []

    @cached_property
    def performances(self) -> dict[str, list[Performance]]:
        """The methodology's curves, by searcher and target; empty in other comparisons."""
        pairs = list(zip(self.methodologies, self.scorers, strict=False))
        return {
            searcher: [m.performance(s.traces(self.runs(searcher, s))) for m, s in pairs]
            for searcher in self.labels
            if pairs
        }

    @cached_property
    def random_fractions(self) -> Floats:
        """Random search's expected fraction of the optimum, as targets × checkpoints."""
        return np.array([scorer.random_fraction_at(self.checkpoints) for scorer in self.scorers])

    def summaries(self, column: int | None = None) -> dict[str, Summary]:
        """Each searcher's summary on the target in that column, or on all targets."""
        if column not in self._summaries:
            self._summaries[column] = self._summarise(column)
        return dict(self._summaries[column])

    def _summarise(self, column: int | None) -> dict[str, Summary]:
        chosen = slice(None) if column is None else slice(column, column + 1)
        ranks = statistics.mean_ranks({s: values[:, chosen] for s, values in self.scores.items()})
        summaries = {}
        for searcher in self.data.searchers:
            fractions = self.fractions[searcher][:, chosen]
            needed = self._needed[searcher][:, chosen]
            needed = needed[~np.isnan(needed)]
            runs = [run for scorer in self.scorers[chosen] for run in self.runs(searcher, scorer)]
            parts = self.performances.get(searcher)
            median = float(np.quantile(needed, 0.5, method="inverted_cdf"))
            summaries[searcher] = Summary(
                fraction=dict(
                    zip(self.checkpoints, map(estimate, np.moveaxis(fractions, 2, 0)), strict=True)
                ),
                reached=float(np.isfinite(needed).mean()),
                evaluations_to_reach=median if np.isfinite(median) else None,
                score=estimate(self.scores[searcher][:, chosen]),
                score_in_time=estimate(self.scores_in_time[searcher][:, chosen]),
                rank=ranks[searcher],
                overhead=overhead(runs),
                methodology=Performance.mean(parts[chosen]).score if parts else None,
            )
        return summaries

    @cached_property
    def differences(self) -> dict[str, list[Difference]]:
        """The pairwise tests, by measure."""
        return {
            measure: statistics.differences(samples, self.against)
            for measure, samples in self._tested.items()
        }

    @property
    def can_rank(self) -> bool:
        return len(self.labels) > 1 and len(self.scorers) > 1

    def friedman(self, measure: str) -> RankTest:
        if not self.can_rank:
            raise InputError("Friedman's test needs at least two searchers and two targets")
        return statistics.friedman(self._tested[measure], self.against)

    def curves(self, searcher: str, points: Indices) -> Floats:
        """The fraction of the optimum, with a third axis for those evaluations."""
        curves = [s.fraction(s.by_evaluations(self.runs(searcher, s))) for s in self.scorers]
        return np.stack([c.take(points, axis=1, mode="clip") for c in curves], axis=1)

    def setting_scores(self) -> dict[str, SettingScore]:
        """The score of each searcher that is part of a sweep."""
        summaries = self.summaries()
        return {
            # A searcher that is made for each target has its settings in its label only.
            label: SettingScore(
                each.sweep,
                each.description if "=" in each.description else label,
                summaries[label].score,
            )
            for label, each in self.data.searchers.items()
            if each.sweep
        }

    @cached_property
    def sweeps(self) -> dict[str, list[SettingScore]]:
        """The scores in each sweep that has several settings; held out, if one was chosen."""
        scores = self.data.validation or self.setting_scores().values()
        sweeps = {
            sweep: [score for score in scores if score.sweep == sweep]
            for sweep in dict.fromkeys(each.sweep for each in self.data.searchers.values())
        }
        return {name: s for name, s in sweeps.items() if varying_settings([n.spec for n in s])}

    def against_random(self, searcher: str) -> list[int]:
        """For each target, 1 or -1 if the searcher ends significantly above or below random."""
        gaps = (self.finals[searcher] - self.random_fractions[:, -1]).T
        spreads = [scorer.random_spread for scorer in self.scorers]
        p_values = statistics.holm(list(map(statistics.p_against_random, gaps, spreads)))
        return [
            int(np.sign(np.nanmean(gap))) * (p < statistics.ALPHA)
            for gap, p in zip(gaps, p_values, strict=True)
        ]

    @property
    def _tested(self) -> dict[str, dict[str, Floats]]:
        return {"score": self.scores, "fraction": self.finals}

    @cached_property
    def _needed(self) -> dict[str, Floats]:
        return self._sample(Scorer.evaluations_to_near)

    def _sample(self, measure: Measure) -> dict[str, Floats]:
        return {
            searcher: np.stack(
                [measure(scorer, self.runs(searcher, scorer)) for scorer in self.scorers], 1
            )
            for searcher in self.data.searchers
        }
