"""Checking outputs against the user's `reference` function."""

import inspect
from collections.abc import Callable, Mapping
from itertools import takewhile
from typing import Any

import torch

from tunefork.triton.call import Call
from tunefork.triton.compiler import error_text
from tunefork.triton.snapshot import Snapshot, bytes_of, copy_of, span_of
from tunefork.triton.tolerance import TensorTolerance
from tunefork.tuner.errors import InputError, unknown

UNNAMED = ""
"""The name of an expected value that the reference returned alone."""


def expected_outputs(
    reference: Callable[..., Any], call: Call, snapshot: Snapshot
) -> dict[str, Any]:
    """Call the reference, and undo whatever it changed. The values are flat copies."""
    tensors = call.tensors()
    args, kwargs, binding = _arguments_for(reference, call)
    try:
        with torch.no_grad():
            try:
                returned = reference(*args, **kwargs)
            except Exception as error:
                raise InputError(f"the reference raised {error_text(error)}") from error
            if returned is None:
                snapshot.scan()
                returned = {n: t for n, t in tensors.items() if _was_written(t, snapshot)}
            named = returned if isinstance(returned, Mapping) else {UNNAMED: returned}
            expected = {name: _flat_copy(name, value, tensors) for name, value in named.items()}
        if not expected:
            raise InputError("the reference returned nothing, and changed no tensor")
    except InputError as error:
        if not binding:
            raise
        raise InputError(f"{error}\n{binding}") from error.__cause__
    finally:
        snapshot.reset()
    return expected


def positional_binding(reference: Callable[..., Any], call: Call) -> str:
    """A note on which argument each parameter receives, if their names are not the kernel's."""
    return _arguments_for(reference, call)[2]


class ReferenceCheck:
    """Compares a call's tensors with the expected values."""

    def __init__(self, expected: Mapping[str, Any], call: Call, snapshot: Snapshot) -> None:
        self._expected, self._snapshot, self._tensors = dict(expected), snapshot, call.tensors()

    def problem(self, tolerance: TensorTolerance) -> str | None:
        """What is wrong after a launch and a scan, if anything."""
        if UNNAMED in self._expected and not self._find_output():
            size = len(self._expected[UNNAMED])
            return self._unwritten(size, tolerance)
        for name, expected in self._expected.items():
            if problem := self._compare(name, expected, tolerance):
                return f"{name}: {problem}"
        return None

    def poison(self) -> None:
        """Fill the floating-point outputs with NaN, in case they hold the answer already.

        Zeros stay, since some configurations may add to an output where others store.
        """
        for name in self._expected.keys() - {UNNAMED}:
            if (tensor := self._tensors[name]).is_floating_point() and tensor.numel():
                layout = tensor.shape, tensor.stride(), tensor.storage_offset()
                same_size = getattr(torch, f"int{8 * tensor.element_size()}")
                memory = bytes_of(tensor)[: span_of(tensor)[1]].view(same_size)
                bits = memory.as_strided(*layout)
                bits.masked_fill_(bits != 0, -1)

    def _compare(self, name: str, expected: Any, tolerance: TensorTolerance) -> str | None:
        actual = self._tensors[name].detach().reshape(-1)
        return tolerance.mismatch(actual, expected)

    def _find_output(self) -> bool:
        """Name a lone expected value after the tensor of its size that the kernel has written."""
        size = len(self._expected[UNNAMED])
        written = {
            (tensor.data_ptr(), tensor.stride()): name
            for name, tensor in self._tensors.items()
            if tensor.numel() == size and _was_written(tensor, self._snapshot)
        }
        if len(written) > 1:
            raise InputError(
                f"the kernel writes {' and '.join(written.values())}, so the reference must "
                "return a dict of expected values by argument name"
            )
        for name in written.values():
            self._expected = {name: self._expected[UNNAMED]}
        return bool(written)

    def _unwritten(self, size: int, tolerance: TensorTolerance) -> str | None:
        """Nothing changed, which is right only if a tensor held the answer before."""
        for name, tensor in reversed(self._tensors.items()):
            if tensor.numel() == size and not self._compare(
                name, self._expected[UNNAMED], tolerance
            ):
                self._expected = {name: self._expected[UNNAMED]}
                return None
        return f"no tensor of {size:,} values was written"


def _arguments_for(
    reference: Callable[..., Any], call: Call
) -> tuple[list[Any], dict[str, Any], str]:
    """The kernel's arguments that the reference names; failing that, by position or as a dict.

    The last item is the `positional_binding`.
    """
    try:
        parameters = inspect.signature(reference).parameters.values()
    except ValueError:
        raise InputError(
            "the reference does not say which arguments it takes; wrap it in a lambda that does"
        ) from None
    named = {name: value for name, value in call.named.items() if name in call.arg_names}
    kinds = {parameter.kind for parameter in parameters}
    plain = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    missing = [p.name for p in plain if p.name not in named and p.default is p.empty]
    if inspect.Parameter.VAR_POSITIONAL in kinds:
        return list(call.args), {name: named[name] for name in call.kwargs if name in named}, ""
    if missing and len(parameters) == 1 and missing[0].endswith(("args", "arguments")):
        return [named], {}, ""
    if missing:
        required = [p.name for p in plain if p.default is p.empty]
        pairs = list(zip(required, takewhile(named.__contains__, call.arg_names), strict=False))
        if len(pairs) < len(required) or any(own in named and own != name for own, name in pairs):
            raise InputError(f"the reference takes an {unknown('argument', missing[0], named)}")
        received = ", ".join(f"{name} as {own}" for own, name in pairs)
        binding = (
            "The reference's parameter names are not the kernel's, so it received the arguments "
            f"by position: {received}."
        )
        return [named[name] for _, name in pairs], {}, binding
    if inspect.Parameter.VAR_KEYWORD in kinds:
        return [], named, ""
    return [], {p.name: named[p.name] for p in plain if p.name in named}, ""


def _flat_copy(name: str, value: Any, tensors: Mapping[str, Any]) -> Any:
    if not isinstance(value, torch.Tensor):
        raise InputError(
            "the reference must return a tensor, or a dict of tensors by argument name, not "
            f"{type(value).__name__}"
        )
    if name != UNNAMED and name not in tensors:
        raise InputError(f"the reference returned an {unknown('tensor', name, tensors)}")
    sizes = [t.numel() for each, t in tensors.items() if name in (each, UNNAMED)]
    if value.numel() not in sizes:
        raise InputError(
            f"the reference returned the shape {tuple(value.shape)}, which does not fit "
            f"{name or 'any tensor of the call'}"
        )
    return copy_of(value.detach().reshape(-1))


def _was_written(tensor: Any, snapshot: Snapshot) -> bool:
    """Whether one of this view's own elements had changed at the last scan."""
    region, (_, stop) = snapshot.region(tensor), span_of(tensor)
    if not (region.changed[1] and tensor.numel()):
        return False
    size = tensor.element_size()
    strides = [*(step * size for step in tensor.stride()), 1]
    layout = (*tensor.shape, size), strides, tensor.storage_offset() * size
    now, before = (memory[:stop].as_strided(*layout) for memory in (region.memory, region.saved))
    return not torch.equal(now.to(before.device), before)
