"""The kinds of kernel argument. A plain array or a NumPy scalar is an input."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tunefork.tuner.callables import is_built_in
from tunefork.tuner.errors import InputError, describe_exception
from tunefork.tuner.expressions.formula import Dependent
from tunefork.tuner.resource_errors import system_errors
from tunefork.tuner.runtimes.plan import TextureFormat

Array = NDArray[Any]


class Lazy:
    """An array that is created only when a measurement first needs its values.

    Looking up parameters and launching need only its shape and dtype, so a problem made of lazy
    arrays allocates no host memory for those.

    Args:
        shape: The array's shape.
        dtype: The array's NumPy dtype.
        function: A function of no arguments that returns the array, with that shape and dtype. By
            default the array is all zeros, which suits an `Output`.
    """

    def __init__(
        self,
        shape: int | Sequence[int],
        dtype: DTypeLike,
        function: Callable[[], ArrayLike] | None = None,
    ) -> None:
        try:
            self.layout: Array = np.broadcast_to(np.zeros((), dtype), shape)
            """An array of this shape and dtype that takes no memory."""
        except (TypeError, ValueError) as error:
            raise InputError(f"Lazy takes a shape and a NumPy dtype: {error}") from None
        if not self.layout.ndim:
            raise InputError("a Lazy array needs a dimension; give a scalar as a NumPy scalar")
        if not (function is None or callable(function)):
            raise InputError(f"Lazy takes a function that makes the array, not {function!r:.60}")
        require_plain_data(self.layout, "a Lazy array")
        self.function = function
        self._array: Array | None = None
        self._lock = threading.Lock()

    @property
    def array(self) -> Array:
        with self._lock:
            if self._array is None:
                self._array = self._make()
            return self._array

    @system_errors()
    def _make(self) -> Array:
        shape, dtype = self.layout.shape, self.layout.dtype
        if self.function is None:
            return np.zeros(shape, dtype)
        try:
            made = np.asarray(to_host(self.function()))
        except MemoryError:
            raise
        except Exception as error:
            message = f"the function of a Lazy array raised {describe_exception(error)}"
            raise InputError(message) from error
        if (made.shape, made.dtype) != (shape, dtype):
            raise InputError(
                f"a Lazy array is declared as {dtype} {shape}, but its function returned "
                f"{made.dtype} {made.shape}"
            )
        return made

    def __reduce__(self) -> tuple[object, ...]:
        """Without the values, so that a digest is the same before and after they are made."""
        return Lazy, (self.layout.shape, self.layout.dtype, self.function)


class WrittenArray:
    """The base of `Output` and `InOut`. The kernel gets a copy; the caller's never changes."""

    def __init__(
        self,
        array: ArrayLike | Lazy,
        expected: object = None,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        check: Callable[[Array, Any], object] | None = None,
    ) -> None:
        kind, array = type(self).__name__, to_host(array)
        if not isinstance(array, np.ndarray | Lazy):
            hint = f"; let the function return the {kind}" if callable(array) else ""
            raise InputError(
                f"{kind} takes a NumPy, PyTorch or CuPy array, not {type(array).__name__}{hint}"
            )
        for name, tolerance in ("rtol", rtol), ("atol", atol):
            if tolerance is not None and not (isinstance(tolerance, Real) and tolerance >= 0):
                raise InputError(f"{name} must be a number of at least 0, not {tolerance!r}")
        if check is not None and not callable(check):
            raise InputError("check must be a function of (actual, expected)")
        require_plain_data(layout_of(array), kind)
        vars(self)["array"] = array  # digests of users' functions include this name
        self.rtol, self.atol, self.check = rtol, atol, check
        known = not (expected is None or callable(expected))
        self.expected: Any = expected_for(self, expected, "expected") if known else expected

    @property
    def given(self) -> Array | Lazy:
        given: Array | Lazy = vars(self)["array"]
        return given

    @property
    def array(self) -> Array:
        return array_of(self.given)

    @array.setter
    def array(self, array: Array) -> None:
        vars(self)["array"] = array

    def expecting(self, expected: object) -> Self:
        if expected is None or callable(expected):
            raise InputError(f"expected returned {expected!r:.60}, not the expected values")
        return type(self)(self.given, expected, rtol=self.rtol, atol=self.atol, check=self.check)


class Output(WrittenArray):
    """An array that the kernel must write completely, and must not read first.

    Its buffer is filled with a marker value (NaN for floats) before the checked launch, so that
    unwritten elements are detected. An element is correct if
    `abs(actual - expected) <= atol + rtol * abs(expected)`.

    Args:
        array: A NumPy, PyTorch or CuPy array, or a `Lazy` one. It gives only the shape and the
            dtype, and is never modified.
        expected: The correct values: an array, one value for all elements, or a function of
            parameters that returns either. Leave it out if the problem has a `reference`.
        rtol: The relative tolerance. The default depends on the dtype.
        atol: The absolute tolerance. The default is `rtol` times a typical expected magnitude.
        check: A function `check(actual, expected)` that replaces the comparison. It receives
            `expected` as it was given. It passes by returning True, None or a dict of metrics, so
            it may use `assert`.

    Examples:
        >>> import numpy as np
        >>> from tunefork import Output
        >>> x = np.arange(8, dtype=np.float32)
        >>> doubled = Output(np.empty_like(x), expected=2 * x, rtol=1e-6)
    """


class InOut(WrittenArray):
    """An array that the kernel updates, or writes only in part.

    Its initial values are restored before every launch. It is checked in the same way as an
    `Output`.

    Args:
        array: The initial values, as a NumPy, PyTorch or CuPy array, or a `Lazy` one. The kernel
            gets a copy, so this array is never modified.
        expected: The correct values after one launch, in any form that `Output` accepts.
        rtol: The relative tolerance, as for `Output`.
        atol: The absolute tolerance, as for `Output`.
        check: A function `check(actual, expected)` that replaces the comparison, as for `Output`.
    """


@dataclass(frozen=True, eq=False)
class Scratch:
    """Temporary device memory for passing data between launches. Its content is not checked.

    Args:
        size: The number of elements, as a constant, an expression or a function of parameters. A
            size of 0 passes a null pointer.
        dtype: The NumPy dtype of the elements.
    """

    size: Dependent
    dtype: DTypeLike


@dataclass(frozen=True, eq=False)
class Scalar:
    """A scalar argument whose value depends on the configuration.

    Args:
        value: A constant, an expression such as `"WGS * WPT"`, or a function of parameters.
        dtype: The NumPy dtype that matches the kernel's declaration.
    """

    value: Dependent
    dtype: DTypeLike


@dataclass(frozen=True, eq=False)
class Local:
    """Local memory for a `__local` pointer in OpenCL, or dynamic shared memory in CUDA.

    Args:
        nbytes: The size in bytes, as a constant, an expression such as `"4 * WGS"`, or a function
            of parameters.
    """

    nbytes: Dependent


class Constant:
    """The content of a CUDA `__constant__` variable.

    It goes in the list of arguments, but is copied to the variable and not passed to the kernel.

    Args:
        name: The variable's name, with its namespace if it has one.
        value: An array or a NumPy scalar.
    """

    def __init__(self, name: str, value: ArrayLike) -> None:
        if not isinstance(name, str) or not all(map(str.isidentifier, name.split("::"))):
            raise InputError(f"{name!r} cannot be the name of a __constant__ variable")
        value = to_host(value)
        if not isinstance(value, np.ndarray | np.generic):
            raise InputError(f"the Constant {name} takes an array or a NumPy scalar")
        require_plain_data(value, f"the Constant {name}")
        if not value.size:
            raise InputError(f"the Constant {name} is an empty array")
        self.name = name
        self.value: Array = np.array(value)


class Texture:
    """A read-only CUDA texture object or OpenCL image.

    In OpenCL, giving `filter`, `address` or `normalized` also passes a `sampler_t` after the image.

    Args:
        array: The data, in one to three dimensions, as integers or floats of up to 32 bits.
        channels: The number of channels: 1, 2 or 4. Several channels are the array's last axis.
        filter: Either `"nearest"`, the default, or `"linear"`. Linear filtering reads integers as
            fractions of their largest value.
        address: How coordinates outside the array are handled: `"clamp"`, the default, `"border"`,
            `"wrap"` or `"mirror"`. The last two need `normalized`.
        normalized: Whether coordinates run from 0 to 1, instead of counting elements.
    """

    def __init__(
        self,
        array: ArrayLike,
        *,
        channels: int = 1,
        filter: str | None = None,
        address: str | None = None,
        normalized: bool | None = None,
    ) -> None:
        array = to_host(array)
        if not isinstance(array, np.ndarray) or not array.size:
            raise InputError("Texture takes a NumPy, PyTorch or CuPy array that is not empty")
        require_plain_data(array, "a Texture")
        if array.dtype.kind not in "iuf" or array.itemsize > 4:
            raise InputError(f"a Texture holds numbers of up to 32 bits, not {array.dtype}")
        for name, value, allowed in [
            ("channels", channels, (1, 2, 4)),
            ("filter", filter or "nearest", ("nearest", "linear")),
            ("address", address or "clamp", ("clamp", "border", "wrap", "mirror")),
        ]:
            if value not in allowed:
                raise InputError(f"a Texture's {name} is one of {allowed}, not {value!r}")
        if channels > 1 and array.shape[-1:] != (channels,):
            raise InputError(f"{channels} channels must be the last axis, but it is {array.shape}")
        extents = array.shape[: -1 if channels > 1 else None][::-1]
        if not 1 <= len(extents) <= 3:
            raise InputError(f"a Texture has one to three dimensions, not {len(extents)}")
        if address in ("wrap", "mirror") and not normalized:
            raise InputError(f"address={address!r} needs normalized=True")
        if filter == "linear" and array.dtype.kind != "f" and array.itemsize == 4:
            raise InputError("32-bit integers cannot be filtered; convert them to float32")
        self.array: Array = array
        has_sampler = (filter, address, normalized) != (None, None, None)
        modes = filter == "linear", address or "clamp", bool(normalized)
        self.format = TextureFormat(extents, int(channels), *modes, has_sampler)


Buffer = Array | Lazy | WrittenArray | Texture
Argument = Buffer | np.generic | Scratch | Scalar | Local | Constant | Callable[..., Any] | None


def is_dependent(argument: object) -> bool:
    """Whether it, or what is expected of it, is a function of the configuration."""
    return callable(argument.expected if isinstance(argument, WrittenArray) else argument)


def is_null(argument: object) -> bool:
    """Whether it is passed as a null pointer: None, or an array with no elements."""
    array = layout_of(argument) if isinstance(argument, WrittenArray | Lazy) else argument
    return array is None or (isinstance(array, np.ndarray) and array.size == 0)


def is_buffer(argument: object) -> TypeGuard[Buffer]:
    """Whether it is an array that is copied to the device."""
    # pyopencl makes its vector scalars as arrays with no dimensions.
    return not is_null(argument) and (
        isinstance(argument, WrittenArray | Lazy | Texture)
        or (isinstance(argument, np.ndarray) and argument.ndim > 0)
    )


def array_of(buffer: Buffer) -> Array:
    """Its values. This makes a `Lazy` array; for a shape or a dtype, use `layout_of`."""
    return buffer.array if isinstance(buffer, WrittenArray | Lazy | Texture) else buffer


def layout_of(buffer: Buffer) -> Array:
    """An array of its shape and dtype, whose values may be missing."""
    return lazy.layout if (lazy := lazy_of(buffer)) else array_of(buffer)


def lazy_of(buffer: Buffer) -> Lazy | None:
    given = buffer.given if isinstance(buffer, WrittenArray) else buffer
    return given if isinstance(given, Lazy) else None


def require_argument(argument: object, place: str) -> None:
    if argument is None or (callable(argument) and not isinstance(argument, type)):
        return
    if isinstance(argument, np.ndarray | np.generic):
        require_plain_data(argument, place)
    elif isinstance(argument, int | float | complex):
        example = {float: "float32", complex: "complex64"}.get(type(argument), "int32")
        raise InputError(
            f"{place} is the plain Python number {argument!r}, so its type in the kernel would be "
            f"a guess; give a NumPy scalar, such as np.{example}({argument!r})"
        )
    elif isinstance(argument, Scratch | Scalar):
        try:
            require_plain_data(np.zeros(1, argument.dtype), place)
        except TypeError:
            raise InputError(f"{place}: {argument.dtype!r} is not a NumPy dtype") from None
    elif not (
        isinstance(argument, WrittenArray | Lazy | Local | Constant | Texture)
        or is_tensor(argument)
    ):
        raise InputError(
            f"{place} is a {type(argument).__name__}; an argument is an array, a NumPy scalar, or "
            "an Output, InOut, Lazy, Scratch, Scalar, Local, Constant or Texture; None, for a "
            "null pointer; or a function of parameters that returns one of those"
        )


def require_plain_data(array: Array | np.generic, place: str) -> None:
    if array.dtype.hasobject or array.dtype.kind not in "biufcV":
        raise InputError(f"{place} has dtype {array.dtype}, which a kernel cannot take")
    if not array.dtype.isnative:
        raise InputError(f"{place} is not in this machine's byte order; convert it with astype")


def expected_for(output: WrittenArray, values: Any, role: str) -> Any:
    """`values` as they are for a user's check, and otherwise in the output's shape and dtype."""
    if output.check and not is_built_in(output.check):
        return to_host(values)
    layout = layout_of(output)
    return shaped_like(layout, values, role) if layout.size else None


@system_errors()
def shaped_like(array: Array, values: ArrayLike, role: str) -> Array:
    """`values` in the shape and dtype of `array`; a single value stands for all."""
    given = np.asarray(to_host(values))
    if given.size not in (1, array.size):
        raise InputError(f"{role} has shape {given.shape}, but the output has {array.shape}")
    if (
        given.ndim > 1
        and array.ndim > 1
        and given.squeeze().shape not in ((), array.squeeze().shape)
    ):
        raise InputError(f"{role} has shape {given.shape}, but the output has {array.shape}")
    if given.dtype.kind == "c" and array.dtype.kind != "c":
        raise InputError(f"{role} is complex, but the output is {array.dtype}")
    try:
        with np.errstate(all="ignore"):
            cast = given.astype(array.dtype, copy=False)
    except (TypeError, ValueError):
        raise InputError(f"{role} is {given.dtype}, but the output is {array.dtype}") from None
    if array.dtype.kind in "iu" and given.dtype.kind == "f" and not np.array_equal(cast, given):
        raise InputError(f"{role} has values that the output's {array.dtype} cannot hold")
    return cast.reshape(array.shape) if cast.size > 1 else np.full(array.shape, cast.reshape(()))


def is_tensor(value: object) -> bool:
    """Whether it is another library's array, such as PyTorch's or CuPy's."""
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)


def to_host(value: Any) -> Any:
    """Another library's array as NumPy's, wherever it lives; anything else as it is."""
    if not is_tensor(value):
        return value
    try:
        if hasattr(value, "detach"):
            return value.numpy(force=True)
        return value.get() if hasattr(value, "get") else np.from_dlpack(value)
    except (TypeError, RuntimeError, BufferError) as error:
        raise InputError(
            f"this {type(value).__name__} cannot become a NumPy array ({error}); for a type that "
            "NumPy lacks, give a view of it as integers of the same width"
        ) from None
