"""A space as a table of its valid configurations, which can be stored without its constraints."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
import numpy as np

from tunefork.tuner.errors import InputError, unknown
from tunefork.tuner.expressions.formula import Config, ParameterValue, describe_config
from tunefork.tuner.space.grid import Codes, Values, not_among
from tunefork.tuner.space.space import Space

_MAX_PACKED_ROWS = 1_000_000


@dataclass(frozen=True)
class EnumeratedSpace:
    parameters: dict[str, Values]
    codes: Codes

    @classmethod
    def of(cls, space: Space) -> "EnumeratedSpace":
        return cls(space.parameters, space.codes)

    def check(self, given: Mapping[str, ParameterValue]) -> Config:
        """`given` with the space's own values and order, or an error naming the invalid values."""
        for name, value in given.items():
            if name not in self.parameters:
                raise InputError(unknown("parameter", name, self.parameters))
            if value not in self.parameters[name]:
                raise InputError(not_among(name, value, self.parameters[name]))
        if missing := [name for name in self.parameters if name not in given]:
            raise InputError(f"the parameters lack {', '.join(missing)}")
        codes = {name: values.index(given[name]) for name, values in self.parameters.items()}
        if not self._occur_together(codes):
            for name in self.parameters:
                if not self._occur_together(rest := {n: c for n, c in codes.items() if n != name}):
                    codes = rest
            conflict = describe_config({name: given[name] for name in codes})
            raise InputError(f"{conflict} breaks a constraint, whatever the other parameters are")
        return {name: self.parameters[name][code] for name, code in codes.items()}

    def _occur_together(self, codes: Mapping[str, int]) -> bool:
        rows = np.ones(len(self.codes), dtype=bool)
        for name, column in zip(self.parameters, self.codes.T, strict=True):
            if name in codes:
                rows &= column == codes[name]
        return bool(rows.any())

    def pack(self) -> bytes | None:
        """The compressed table, or None if the space is too large to store."""
        if len(self.codes) > _MAX_PACKED_ROWS or self.codes.itemsize > 4:
            return None
        columns = self.codes.astype("<i4").tobytes(order="F")
        return zlib.compress(msgspec.msgpack.encode([self.parameters, len(self.codes), columns]))

    @classmethod
    def unpack(cls, packed: bytes) -> "EnumeratedSpace":
        shape = tuple[dict[str, Values], int, bytes]
        parameters, rows, columns = msgspec.msgpack.decode(zlib.decompress(packed), type=shape)
        return cls(parameters, np.frombuffer(columns, "<i4").reshape(len(parameters), rows).T)
