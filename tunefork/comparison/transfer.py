"""Handing priors to the Bayesian searchers of a comparison."""

from collections.abc import Sequence
from dataclasses import replace

from tunefork.comparison.entrants import Entrant
from tunefork.comparison.targets import Target
from tunefork.models.priors import Priors, Sources
from tunefork.searchers.bayes import Bayes
from tunefork.searchers.registry import as_bayes
from tunefork.tuner.errors import InputError


def hand_out(
    entrants: Sequence[Entrant], targets: Sequence[Target], priors: Sources, transfer: bool
) -> list[Entrant]:
    """Give each `Bayes` the `priors` and, with `transfer`, the other targets of the same kernel."""
    given = Priors.of(priors)
    if not given and not transfer:
        return list(entrants)
    takers = [as_bayes(entrant.entry) for entrant in entrants]
    if not any(takers):
        raise InputError("priors are for the searcher bayes, which is not among those to run")
    siblings = {
        target.name: [t.as_prior() for t in targets if t.kernel == target.kernel and t != target]
        for target in targets
    }
    if transfer and not any(siblings.values()):
        kernels = ", ".join(target.kernel for target in targets)
        raise InputError(f"transfer needs two targets of one kernel, and these are of {kernels}")

    def informed(entrant: Entrant, searcher: Bayes) -> Entrant:
        def bayes(name: str) -> Bayes:
            return searcher.with_priors([*given, *(siblings[name] if transfer else ())])

        return replace(entrant, label=f"{entrant.label} with priors", entry=bayes)

    pairs = zip(entrants, takers, strict=True)
    return [informed(entrant, taker) if taker else entrant for entrant, taker in pairs]
