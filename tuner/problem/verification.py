"""Deciding whether an output is right, and saying where and by how much it is not."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tunefork.tuner.problem.arguments import Array
from tunefork.tuner.problem.array_chunks import ChunkReader, chunks, reader_of
from tunefork.tuner.problem.signature import TYPE_CLASH
from tunefork.tuner.results.measurement import Measurement, Status

# Wide enough for sums of many thousands of terms taken in any order.
_RTOL_BY_BYTES = {2: 1e-2, 4: 1e-4, 8: 1e-10}
_TYPICAL_SAMPLE = 1 << 16

UNWRITTEN = "never written"
INPUT_CHANGED = "is an input, but the kernel changed it"
MISMATCH = "differ from the expected"

LIKELY_CAUSES = {
    TYPE_CLASH: "an argument's dtype is not the type that the kernel declares; convert it "
    "with astype or, to have its bytes read as that type, pass a view",
    INPUT_CHANGED: "an array that the kernel writes must be wrapped in Output or InOut",
    # Memory beyond a guard region may hold the poison value, which arithmetic preserves.
    UNWRITTEN: "the indexing may be wrong, the global size too small, or an input too short "
    "and read out of bounds; an Output that the kernel reads, or writes only in part, should "
    "be an InOut",
    "is nan instead": "an Output starts as NaN, so one that the kernel reads should be an "
    "InOut; or the reference is at fault",
    MISMATCH: "the reference or the expected values may be at fault, the tolerance "
    "(rtol, atol) too tight, or an input too short and read out of bounds; and an Output that "
    "the kernel adds to should be an InOut",
}
"""For a `Problem`, by the text that the failures' messages share."""


@dataclass(frozen=True)
class Tolerance:
    """An element passes if `|actual - expected| <= atol + rtol * |expected|`."""

    rtol: float
    atol: float


def tolerances(expected: Array, rtol: float | None, atol: float | None) -> list[Tolerance]:
    """One tolerance for each field of `expected`, with defaults for those not given."""
    return [_tolerance(values, rtol, atol) for values in _fields(expected).values()]


def _tolerance(expected: Array, rtol: float | None, atol: float | None) -> Tolerance:
    if expected.dtype.kind not in "fc":
        return Tolerance(float(rtol or 0), float(atol or 0))
    default = _RTOL_BY_BYTES.get(np.finfo(expected.dtype).bits // 8, 0.0)
    rtol = default if rtol is None else rtol
    # A sum that cancels to nearly zero carries the rounding of its terms, not of its value.
    return Tolerance(float(rtol), float(rtol * _typical(expected) if atol is None else atol))


def _typical(values: Array) -> float:
    """The median magnitude: a few huge values must not hide errors in all the others."""

    def usable() -> Iterator[Array]:
        for chunk in map(reader_of(values), chunks(values)):
            yield chunk[np.isfinite(chunk) & (chunk != 0)]

    if not (count := sum(map(len, usable()))):
        return 1.0
    picks = np.arange(min(count, _TYPICAL_SAMPLE))
    if count > _TYPICAL_SAMPLE:
        picks = np.sort(np.random.default_rng(0).integers(count, size=_TYPICAL_SAMPLE))
    sample, start = [], 0
    for chunk in usable():
        first, last = np.searchsorted(picks, [start, start + len(chunk)])
        sample.append(chunk[picks[first:last] - start])
        start += len(chunk)
    return float(np.median(abs(np.concatenate(sample)).astype(float)))


def poison_for(array: Array, expected: Array | None) -> Array:
    """What an output holds before the kernel runs: NaN or a bit pattern, and never the answer."""
    poison = np.empty(array.shape, array.dtype)
    poison.reshape(-1).view(np.uint8).fill(0xA5)
    for field, values in _fields(poison).items():
        if values.dtype.kind in "fc":
            # All bits set is a NaN that arithmetic does not make by itself.
            values[...] = np.frombuffer(b"\xff" * values.itemsize, values.dtype)[0]
        if expected is not None:
            answer = _fields(expected)[field]
            values[(values == answer) | (answer != answer)] = 0
    return poison


def mismatch(
    actual: Array | ChunkReader, expected: Array, limits: Sequence[Tolerance], poisoned: bool
) -> str | None:
    """What is wrong with `actual`, if anything. If `poisoned`, it started as `poison_for`."""
    wrong, unchanged = _tallies(expected), _tallies(expected)
    limit_of = dict(zip(wrong, limits, strict=True))
    read_actual, read_expected = reader_of(actual), reader_of(expected)
    for part in chunks(expected):
        answers, results = read_expected(part), _fields(read_actual(part))
        for field, wanted in _fields(answers).items():
            if _same_bits(got := results[field], wanted).all():
                continue
            differs, error = _compare(got, wanted, limit_of[field])
            wrong[field].add(part, differs, got, wanted, error)
            if poisoned and differs.any():
                poison = _fields(poison_for(answers, answers))[field]
                unchanged[field].add(part, differs & _same_bits(got, poison), got, wanted)
    for field, tally in wrong.items():
        if unchanged[field].count:
            return _unwritten(unchanged[field])
        if tally.count:
            return (
                f"{tally.share} {MISMATCH}; the worst, at {tally.place}, is {tally.got!s} instead "
                f"of {tally.wanted!s}, off by {tally.error:.3g} "
                f"(rtol {limit_of[field].rtol:.3g}, atol {limit_of[field].atol:.3g})"
            )
    return None


def unwritten(actual: ChunkReader, poison: ChunkReader, like: Array) -> str | None:
    """Without expected values, the only check left: whether any poison value remains."""
    unchanged = _tallies(like)
    for part in chunks(like):
        poisons = _fields(poison(part))
        for field, got in _fields(actual(part)).items():
            # A small integer may equal the poison value by chance.
            if got.dtype.kind in "fc" or got.itemsize >= 8:
                unchanged[field].add(part, _same_bits(got, poisons[field]), got, poisons[field])
    return next((_unwritten(tally) for tally in unchanged.values() if tally.count), None)


def changed_input(actual: ChunkReader, original: ChunkReader, like: Array) -> str | None:
    changed = _Tally(like.shape)
    for part in chunks(like):
        got, wanted = actual(part), original(part)
        changed.add(part, ~_same_bits(got, wanted), got, wanted)
    if not changed.count:
        return None
    return (
        f"{INPUT_CHANGED} in {changed.count:,} places, first at {changed.place}, "
        f"from {changed.wanted!s} to {changed.got!s}"
    )


def likely_cause(measurements: Sequence[Measurement], causes: Mapping[str, str]) -> str | None:
    """Advice for when every configuration that ran was wrong in the same way."""
    ran = [
        m.message
        for m in measurements
        if m.status in (Status.OK, Status.WRONG_RESULT) or TYPE_CLASH in m.message
    ]
    for symptom, cause in causes.items():
        if ran and all(symptom in message for message in ran):
            return f"Every configuration that ran is wrong in the same way: {cause}."
    return None


def _compare(got: Array, wanted: Array, limit: Tolerance) -> tuple[NDArray[np.bool_], Array]:
    with np.errstate(all="ignore"):
        if got.dtype.kind in "fc":
            wide = np.result_type(got.dtype, np.float32)
            got, wanted = got.astype(wide, copy=False), wanted.astype(wide, copy=False)
            error = abs(got - wanted)
        elif got.dtype.kind in "iu":
            # Exact even for 64 bits, which floats would round.
            error = (np.maximum(got, wanted) - np.minimum(got, wanted)).view(f"u{got.itemsize}")
            error, wanted = error.astype(float), wanted.astype(float)
            return error > limit.atol + limit.rtol * abs(wanted), error
        else:
            return got != wanted, (got != wanted).astype(float)
        close = np.isfinite(error) & (error <= limit.atol + limit.rtol * abs(wanted))
        return ~(close | (got == wanted) | (np.isnan(got) & np.isnan(wanted))), error


@dataclass
class _Tally:
    """Counts the bad values of one field, chunk by chunk, and keeps the first of the worst."""

    shape: tuple[int, ...]
    field: str = ""
    count: int = 0
    position: int = 0
    got: object = None
    wanted: object = None
    error: float = -math.inf

    def add(
        self, part: slice, bad: NDArray[np.bool_], got: Array, wanted: Array, error: ArrayLike = 0
    ) -> None:
        if not (count := int(np.count_nonzero(bad))):
            return
        self.count += count
        errors = np.where(bad, error, -1)
        worst = int(np.argmax(errors))
        # As for `argmax`, NaN is the largest.
        if not (math.isnan(self.error) or errors.flat[worst] <= self.error):
            self.position = part.start * (bad.size // len(bad)) + worst
            self.got, self.wanted = got.flat[worst], wanted.flat[worst]
            self.error = float(errors.flat[worst])

    @property
    def share(self) -> str:
        return f"{self.count:,} of {math.prod(self.shape):,} values"

    @property
    def place(self) -> str:
        return f"[{', '.join(map(str, np.unravel_index(self.position, self.shape)))}]{self.field}"


def _tallies(array: Array) -> dict[str, _Tally]:
    return {field: _Tally(values.shape, field) for field, values in _fields(array).items()}


def _unwritten(tally: _Tally) -> str:
    return (
        f"{tally.share} were {UNWRITTEN}, first at {tally.place}; check the indexing and sizes "
        "(if the kernel reads or masks them on purpose, pass an InOut)"
    )


def _same_bits(one: Array, other: Array) -> NDArray[np.bool_]:
    bits = f"u{one.itemsize}" if one.itemsize in (1, 2, 4, 8) else f"V{one.itemsize}"
    return np.asarray(one.view(bits) == other.view(bits))


def _fields(array: Array, path: str = "") -> dict[str, Array]:
    """A plain array itself, or each field of a struct or vector dtype."""
    found = {path: array} if array.dtype.names is None else {}
    for name in array.dtype.names or ():
        # The fourth lane of a three-lane vector holds anything.
        if not name.startswith("padding"):
            found |= _fields(array[name], f"{path}.{name}")
    return found
