"""The decorator, and the `run` method that replaces Triton's."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from triton.runtime.autotuner import Autotuner, Heuristics

from tunefork.dispatch.python_module import LAUNCH_OPTIONS
from tunefork.triton.configs import Configs
from tunefork.triton.key import RESULTS, results_of
from tunefork.triton.options import Options, require_dispatch_setting
from tunefork.triton.tuning import tune_key
from tunefork.tuner.errors import InputError, TuningError, unknown
from tunefork.tuner.results.result import Result, Results
from tunefork.tuner.search.protocols import Searcher
from tunefork.tuner.space.space import Space

_dtype_name = cache(str)
_NOT_GIVEN: Any = object()
"""To Triton, `configs=None` means its default configuration."""


def _run(self: Any, *args: Any, **kwargs: Any) -> Any:
    """`Autotuner.run`. Its keys are Triton's, since libraries read and fill `cache` themselves."""
    if getattr(self, "_tunefork_always_tunes", False) or len(self.configs) > 1:
        names = self.arg_names
        named = dict(zip(names, args))  # noqa: B905 (the keyword costs time at every launch)
        named.update([pair for pair in kwargs.items() if pair[0] in names])
        values = [named[name] for name in self.keys if name in named]
        values += [_dtype_name(arg.dtype) for arg in named.values() if hasattr(arg, "dtype")]
        config = self.cache.get(key := tuple(values))
        if config is None:
            if kwargs.get("warmup"):  # compile only, possibly without real tensors
                del kwargs["warmup"]
                return self.warmup(*args, **kwargs)[0]
            config = _outside_dynamo(tune_key)(self, key, args, kwargs, _installed_dispatch)
    else:
        config = self.configs[0]
    self.best_config = config
    meta = config.all_kwargs()
    if config.pre_hook is not None:
        config.pre_hook({**dict(zip(self.arg_names, args, strict=False)), **kwargs, **meta})
    return self.fn.run(*args, **kwargs, **meta)


def _outside_dynamo(function: Callable[..., Any]) -> Callable[..., Any]:
    """After a graph break, `torch.compile` would trace the tuner. Importing it takes seconds."""
    return torch.compiler.disable(function) if "torch._dynamo" in sys.modules else function


class TuneforkAutotuner(Autotuner):  # type: ignore[misc]
    """Triton's `Autotuner`, tuned by tunefork."""

    run = _run

    def __init__(self, fn: Any, configs: Any, key: Any, options: Options, **arguments: Any) -> None:
        if not hasattr(fn, "arg_names"):
            raise InputError("autotune needs a Triton kernel; put @triton.jit below it")
        self._tunefork_options = options
        self._space_configs = None if options.space is None else Configs(options.space)
        self._tunefork_always_tunes = options.space is not None or options.reference is not None
        """Even with one configuration, as a space has at first, and as a reference must check."""
        self._tunefork_unsafe: set[Any] = set()
        self.results: dict[tuple[Any, ...], Result] = {}
        """The `Result` for each key of `cache`."""
        self._tunefork_results = self.results
        # Triton reads a string as a list of letters, so key="N" works there.
        if key is None or (isinstance(key, str) and not set(key) <= set(fn.arg_names)):
            raise InputError("key must list the arguments that select a winner, or be []")
        known = [*fn.arg_names, *LAUNCH_OPTIONS]
        for name in options.space.parameters if options.space else ():
            if name not in known:
                raise InputError(f"the space has an {unknown('parameter', name, known)}")
        super().__init__(fn, fn.arg_names, configs, key, **arguments)

    @property
    def configs(self) -> Any:
        """The list; for a space, the winners so far.

        `torch.compile` chooses among these itself, so it is not shown those that proved unsafe.
        """
        if self._space_configs:
            return list(dict.fromkeys(self.cache.values())) or [self._space_configs[0]]
        if not (self._tunefork_unsafe and torch._guards.TracingContext.try_get()):
            return self._configs
        if safe := [config for config in self._configs if config not in self._tunefork_unsafe]:
            return safe
        raise TuningError(
            f"torch.compile has no configuration of {self.base_fn.__name__} to choose from: "
            "each was wrong, hung or crashed at some key"
        )

    @configs.setter
    def configs(self, configs: Any) -> None:
        self._configs = configs


def autotune(
    configs: Sequence[Any] | None = _NOT_GIVEN,
    key: Sequence[str] | None = None,
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    pre_hook: Callable[..., Any] | None = None,
    post_hook: Callable[..., Any] | None = None,
    warmup: int | None = None,
    rep: int | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool = True,
    *,
    space: Space | None = None,
    searcher: str | Searcher | type[Searcher] | None = None,
    budget: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    reference: Callable[..., Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    isolate: bool | None = None,
    timeout: float | None = None,
    dispatch: bool | None = None,
) -> Callable[[Any], Any]:
    """A decorator that replaces `triton.autotune`, and adds searching and output checks.

    The arguments from `configs` to `cache_results` are Triton's, and have the same meaning.

    Args:
        configs: The `triton.Config` objects to choose from.
        key: The names of the arguments whose values select a winner. A new combination is tuned.
        prune_configs_by: Triton's dict of functions that narrow down `configs`.
        reset_to_zero: The names of the arguments to zero before each trial launch.
        restore_value: The names of the arguments to restore after each trial launch.
        pre_hook: A function to call before each trial launch.
        post_hook: A function to call after each trial launch.
        warmup: Triton's deprecated warm-up time, in milliseconds.
        rep: Triton's deprecated measuring time, in milliseconds.
        use_cuda_graph: Triton's deprecated switch for timing with CUDA graphs.
        do_bench: A function that times a launch, in place of tunefork's timer.
        cache_results: Whether to keep winners and measurements for later processes. Unlike in
            Triton, it is on by default.
        space: A `Space` to search in place of `configs`. Its parameters are the kernel's arguments
            and `num_warps`, `num_stages`, `num_ctas` and `maxnreg`.
        searcher: The search algorithm, as for `tunefork.tune`. The default is `"bayes"`, which
            learns from the keys that were tuned earlier.
        budget: The number of configurations to try for each key. For a space, the default is 200.
        seconds: The time limit of the search for each key.
        seed: The random seed of the search.
        reference: A function that takes any of the kernel's arguments by name, and returns the
            expected output, or a dict of outputs by argument name. Without it, the configurations'
            outputs are compared with each other.
        rtol: The relative tolerance. The default depends on the least precise dtype.
        atol: The absolute tolerance. The default is `rtol` times the median expected magnitude.
        isolate: Whether to run configurations in a worker process, where a hang or an illegal
            access fails only that configuration. It is on by default for a space.
        timeout: The time limit in seconds for a launch in the worker.
        dispatch: Whether a new key gets a configuration from the tuned keys, after a check and with
            no search. By default that happens only once a workload of this kernel has been tuned.
    """
    listed = None if configs is _NOT_GIVEN else configs
    if (configs is _NOT_GIVEN and space is None) or (listed and space is not None):
        raise InputError("autotune takes either configs or space")
    if isinstance(listed, Space | Mapping):
        raise InputError("configs must be a list of triton.Config; pass a tunefork.Space as space=")
    for config in listed if isinstance(listed, Sequence) else ():
        if not hasattr(config, "all_kwargs"):
            raise InputError(f"each of configs must be a triton.Config, not {config!r:.60}")
    if space is not None and prune_configs_by:
        raise InputError(
            "prune_configs_by is for a list; give a space constraints instead. For a limit that "
            "depends on an argument, derive the value with triton.heuristics, or prune a list of "
            "configs and give a budget"
        )
    options = Options(
        space=space,
        searcher=searcher,
        budget=budget,
        seconds=seconds,
        seed=seed,
        reference=reference,
        rtol=rtol,
        atol=atol,
        isolate=space is not None if isolate is None else isolate,
        timeout=timeout,
        persist=cache_results,
        dispatch=dispatch,
        isolate_dispatch=bool(isolate),
    )
    return lambda fn: TuneforkAutotuner(
        fn,
        listed,
        key,
        options,
        prune_configs_by=prune_configs_by,
        reset_to_zero=reset_to_zero,
        restore_value=restore_value,
        pre_hook=pre_hook,
        post_hook=post_hook,
        warmup=warmup,
        rep=rep,
        use_cuda_graph=use_cuda_graph,
        do_bench=do_bench,
        cache_results=cache_results,
    )


def autotuner_in(kernel: Any) -> Any:
    """The `Autotuner` of a kernel, which may be under `triton.heuristics`."""
    tuner = kernel
    while isinstance(tuner, Heuristics):
        tuner = tuner.fn
    if not isinstance(tuner, Autotuner):
        raise InputError(f"the kernel must be one that autotune decorates, not {kernel!r:.60}")
    return tuner


def results(kernel: Any = None) -> Results:
    """Return the result of each kernel and key that this process has tuned or looked up.

    Args:
        kernel: An autotuned kernel, to get only its results. `Results.dispatch` can make a table
            from those. If their dtypes differ, their sizes also have a `dtype`.
    """
    if kernel is None:
        return Results(RESULTS)
    own = list(results_of(autotuner_in(kernel)).values())
    if len({result.details["precision"] for result in own}) > 1:
        own = [replace(r, size={**r.size, "dtype": r.details["precision"]}) for r in own]
    return Results({result.name: result for result in own})


_installations = ExitStack()
_is_installed = False
_installed_dispatch: bool | None = None


def install(*, dispatch: bool | None = None) -> AbstractContextManager[object]:
    """Make tunefork tune every `triton.autotune` kernel and every subclass of `Autotuner`.

    Use it for libraries that you cannot edit. It lasts until `uninstall` is called.

    Args:
        dispatch: The value of `autotune`'s `dispatch` for every kernel that does not set it.

    Returns:
        A context manager. If you use it in a `with` statement, the effect ends with the block.
    """
    global _is_installed
    require_dispatch_setting(dispatch)
    undo = ExitStack()
    if dispatch is not None:
        undo.callback(_set_dispatch, _installed_dispatch)
        _set_dispatch(dispatch)
    if _is_installed:
        return undo
    original, _is_installed = Autotuner.run, True

    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        return (_run if _is_installed else original)(self, *args, **kwargs)

    def restore() -> None:
        # A library may have wrapped `run` since. Its wrapper stays, and `run` then only forwards.
        if Autotuner.run is run:
            Autotuner.run = original

    Autotuner.run = run
    _installations.callback(restore)
    undo.callback(uninstall)
    return undo


def uninstall() -> None:
    """Restore Triton's own autotuner after `install`. Kernels keep the winners that they have."""
    global _is_installed
    _is_installed = False
    _set_dispatch(None)
    _installations.close()


def _set_dispatch(dispatch: bool | None) -> None:
    global _installed_dispatch
    _installed_dispatch = dispatch
