"""Warming the device up, and deciding how many timings a configuration needs."""

import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tunefork.tuner.errors import InputError, require_count, require_positive
from tunefork.tuner.results.statistics import median_interval
from tunefork.tuner.workers.observers import Observer

T = TypeVar("T")
Sampler = Callable[[int], list[float]]
"""Launches a configuration so many times, and returns the times in milliseconds."""

_TOO_SLOW_FACTOR = 3.0
_JITTER_MS = 0.02
_WARM_SECONDS = 0.25
_MAX_WARM_SECONDS = 2.0
_SAMPLES = (3, 200)
_SECONDS_PER_CONFIGURATION = 0.1
_BURST_MS = 20.0
_MAX_BURST = 64


@dataclass(frozen=True)
class Timing:
    """Settings for how each configuration is timed. Pass it as `tune(timing=...)`.

    Args:
        cold_cache: Whether to evict the device's caches before each launch. The eviction is not
            timed.
        precision: The relative uncertainty of the median to aim for; 0.01 is 1%. Launches are
            repeated until it is reached, or until the time allowed for sampling runs out.
    """

    cold_cache: bool = False
    precision: float = 0.01

    def __post_init__(self) -> None:
        require_positive("precision", self.precision)


@dataclass(frozen=True)
class MeasureSettings:
    """The caller's settings for measuring on a device."""

    timing: Timing = Timing()
    runs: int | None = None
    timeout: float | None = None
    drop_slow: bool = True
    """Stop timing a configuration as soon as it is too slow to win."""
    seconds_per_configuration: float | None = None
    """After this long, a configuration's timing ends even if it is not yet precise."""
    observers: Sequence[Observer] = ()
    bounds: Sequence[str] = ()
    """What the checks of `validate_on` return must meet these too."""

    def __post_init__(self) -> None:
        require_count("runs", self.runs)
        require_positive("timeout", self.timeout)
        if not isinstance(self.timing, Timing):
            raise InputError(f"timing must be a Timing, not {self.timing!r}")
        listed = isinstance(self.observers, list | tuple)
        if not (listed and all(isinstance(observer, Observer) for observer in self.observers)):
            raise InputError(
                f"observers is a list of Observer objects, such as [Energy()], not "
                f"{self.observers!r:.60}"
            )


def too_slow_to_win(time_ms: float, best_ms: float) -> bool:
    """Whether a time is so far above the best that noise cannot explain it."""
    return time_ms > _TOO_SLOW_FACTOR * best_ms + _JITTER_MS


def burst_size(launch_ms: float) -> int:
    """Launches to queue at once: enough to keep the device busy, few enough to stay responsive."""
    return max(1, min(_MAX_BURST, int(_BURST_MS / max(launch_ms, 1e-6))))


def warm_up(sample: Sampler, launch_ms: float, least: float = _WARM_SECONDS) -> None:
    """Keep an idle device busy for a moment, and then until it stops getting faster."""
    started = time.monotonic() - launch_ms / 1000
    previous, improving = float("inf"), False
    while (spent := time.monotonic() - started) < least or (
        improving and spent < _MAX_WARM_SECONDS
    ):
        current = statistics.median(sample(burst_size(launch_ms)))
        previous, improving = current, current < 0.98 * previous


def take_samples(
    sample: Sampler, launch_ms: float, best_ms: float, settings: MeasureSettings
) -> list[float]:
    """A fixed number of timings, or as many as it takes to rank this configuration."""
    samples: list[float] = []
    burst = burst_size(launch_ms)
    precision = settings.timing.precision
    best_ms = best_ms if settings.drop_slow else float("inf")
    if runs := settings.runs:
        while len(samples) < runs:
            samples += sample(min(burst, runs - len(samples)))
        return samples
    deadline = time.monotonic() + (settings.seconds_per_configuration or _SECONDS_PER_CONFIGURATION)
    while len(samples) < 2:
        samples += sample(min(burst, 2))
    if too_slow_to_win(min(samples), best_ms):
        return samples
    least, most = _SAMPLES
    while len(samples) < least or (len(samples) < most and time.monotonic() < deadline):
        samples += sample(min(burst, max(5, len(samples) // 2), most - len(samples)))
        low, high = median_interval(samples)
        if len(samples) >= 7 and (high - low <= 2 * precision * low or low > 1.25 * best_ms):
            break
    return samples


def sample_in_rounds(
    sample: Callable[[T], float], candidates: Sequence[T], rounds: tuple[int, int], seconds: float
) -> dict[T, list[float]]:
    """One time for each candidate in each round, in shuffled order, so that drift cancels out.

    `rounds` are the fewest and the most; between those, it stops after `seconds`.
    """
    samples: dict[T, list[float]] = {candidate: [] for candidate in candidates}
    deadline, order = time.monotonic() + seconds, random.Random(0)
    for finished_rounds in range(rounds[1]):
        if finished_rounds >= rounds[0] and time.monotonic() > deadline:
            break
        for candidate in order.sample(candidates, len(candidates)):
            samples[candidate].append(sample(candidate))
    return samples
