"""Dividing a budget among sizes and sweeps."""

from collections.abc import Iterator, Sequence


def divide(total: float, weights: Sequence[float], limits: Sequence[int]) -> list[float]:
    """Shares in proportion to `weights`. What one cannot take under its limit goes to the rest."""
    shares, weight_left = [0.0] * len(weights), sum(weights)
    for at in sorted(range(len(weights)), key=lambda at: limits[at] / weights[at]):
        shares[at] = min(limits[at], total * weights[at] / max(weight_left, weights[at]))
        total, weight_left = total - shares[at], weight_left - weights[at]
    return shares


def parts_of_rest(needs: Sequence[float], sweeps: int) -> Iterator[float]:
    """For each visit of the first of `sweeps`, its part of whatever is left when it begins.

    So a visit that takes more or less than planned changes all the later ones alike.
    """
    later = (sweeps - 1) * sum(needs)
    for at, need in enumerate(needs):
        yield need and need / (sum(needs[at:]) + later)
