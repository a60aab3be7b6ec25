"""One configuration as plain data: all that a worker needs to build and launch it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from tunefork.tuner.digest import Digestible


@dataclass(frozen=True)
class BufferSlot(Digestible):
    """One of the problem's arrays, by its position among them."""

    number: int
    content: str = field(default="", compare=False)
    """A digest of the array, if it follows the configuration."""

    def digest_text(self) -> str:
        return f"BufferSlot(number={self.number}){self.content}"


@dataclass(frozen=True)
class ScratchSlot(Digestible):
    """Device memory that is allocated for one configuration."""

    number: int
    nbytes: int

    def digest_text(self) -> str:
        return f"ScratchSlot(number={self.number}, nbytes={self.nbytes})"


@dataclass(frozen=True)
class LocalBytes(Digestible):
    """Local memory in OpenCL, or dynamic shared memory in CUDA."""

    nbytes: int

    def digest_text(self) -> str:
        return f"LocalBytes(nbytes={self.nbytes})"


@dataclass(frozen=True)
class ConstantBytes(Digestible):
    """The content of a `__constant__` variable in CUDA."""

    symbol: str
    data: bytes

    def digest_text(self) -> str:
        return f"ConstantBytes(symbol={self.symbol!r}, data={self.data!r})"


@dataclass(frozen=True)
class TextureFormat(Digestible):
    """The layout of a CUDA texture or an OpenCL image, and how it is sampled."""

    extents: tuple[int, ...]
    """The width first."""
    channels: int
    linear: bool
    address: str
    normalized: bool
    has_sampler: bool
    """In OpenCL, a `sampler_t` is passed after the image."""

    @property
    def type_name(self) -> str:
        """For `Step.dtypes`."""
        return f"image{len(self.extents)}d_t" + WITH_SAMPLER * self.has_sampler

    def digest_text(self) -> str:
        modes = self.linear, self.address, self.normalized, self.has_sampler
        return f"TextureFormat({self.extents}, {self.channels}, {modes})"


WITH_SAMPLER = " and sampler_t"

Operand = BufferSlot | ScratchSlot | LocalBytes | ConstantBytes | bytes
"""A kernel argument. Plain bytes are a scalar."""

NULL = bytes(8)
NULL_DTYPE = "null"
"""In `Step.dtypes`, it tells a null pointer from a scalar of zero."""


@dataclass(frozen=True)
class Program(Digestible):
    """What a compiler builds. Equal programs share one binary."""

    source: str
    options: tuple[str, ...]
    symbols: tuple[str, ...] = ()
    """The kernels and constants that the compiler must export, if it needs to be told."""
    headers: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """By path, a digest of each file that it may include. The source defines a digest of all."""

    settings: Digestible | None = None
    """In place of source text, for a runtime that builds from something else, as CLBlast does."""

    @property
    def identity(self) -> str:
        """The source, or the text that identifies the settings."""
        return self.source if self.settings is None else self.settings.digest_text()

    def defines_and_text(self) -> tuple[str, str]:
        """The lines that tunefork added, and the user's text. A `#line` separates them."""
        defines, _, text = f"\n{self.source}".partition("\n#line 1\n")
        return f"{defines}\n".lstrip("\n"), text

    def digest_text(self) -> str:
        fields = f"source={self.identity!r}, options={self.options!r}, symbols={self.symbols!r}"
        return f"Program({fields})"


@dataclass(frozen=True)
class Step(Digestible):
    """One kernel launch."""

    program: Program
    kernel: str
    operands: tuple[Operand, ...] = ()
    dtypes: tuple[str, ...] = ()
    """The NumPy name of each operand's element type."""
    global_size: tuple[int, ...] = ()
    local_size: tuple[int, ...] | None = None

    def digest_text(self) -> str:
        return (
            f"Step(program={self.program.digest_text()}, kernel={self.kernel!r}, "
            f"operands={_tuple_text(self.operands)}, dtypes={self.dtypes!r}, "
            f"global_size={self.global_size!r}, local_size={self.local_size!r})"
        )


Plan = tuple[Step, ...]
"""The launches of one configuration, in order."""


def _tuple_text(operands: Iterable[Operand]) -> str:
    texts = [repr(o) if isinstance(o, bytes) else o.digest_text() for o in operands]
    return f"({texts[0]},)" if len(texts) == 1 else f"({', '.join(texts)})"
