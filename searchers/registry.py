"""The searchers by name. Other packages add theirs to the entry points `tunefork.searchers`."""

from tunefork.searchers.bayes import Bayes
from tunefork.searchers.optuna_sampler import Optuna, is_sampler
from tunefork.tuner.errors import InputError
from tunefork.tuner.search.plugins import Registry, instance_of, require_methods
from tunefork.tuner.search.protocols import Searcher

SEARCHERS = Registry(
    "searcher",
    {
        "full": "tunefork.searchers.full:Full",
        "random": "tunefork.searchers.random_search:RandomSearch",
        "bayes": "tunefork.searchers.bayes:Bayes",
        "annealing": "tunefork.searchers.annealing:Annealing",
        "pso": "tunefork.searchers.pso:ParticleSwarm",
        "genetic": "tunefork.searchers.genetic:Genetic",
        "ils": "tunefork.searchers.ils:IteratedLocalSearch",
        "de": "tunefork.searchers.de:DifferentialEvolution",
        "pattern": "tunefork.searchers.pattern:PatternSearch",
        "optuna": "tunefork.searchers.optuna_sampler:Optuna",
    },
    families={"kernel_tuner": "tunefork.searchers.kernel_tuner_strategy:KernelTuner"},
    # The names in KTT and Kernel Tuner.
    equivalents={
        "Deterministic": "full",
        "Random": "random",
        "brute_force": "full",
        "random_sample": "random",
        "simulated_annealing": "annealing",
        "genetic_algorithm": "genetic",
        "greedy_ils": "ils",
        "bayes_opt": "bayes",
    },
)


def as_searcher(given: object) -> Searcher:
    """Create a searcher from a name, a spec, a class, an object or an Optuna sampler."""
    searcher: Searcher = instance_of(SEARCHERS.parse(given) if isinstance(given, str) else given)
    if is_sampler(searcher):
        return Optuna(searcher)
    require_methods(searcher, "searcher", "start", "ask", "tell")
    return searcher


def as_bayes(given: object) -> Bayes | None:
    """`given` as a `Bayes`, which can take priors; None if it is any other searcher."""
    spec, model = SEARCHERS.parse_first(given) if isinstance(given, str) else (given, None)
    searcher = instance_of(spec)
    if not isinstance(searcher, Bayes):
        return None
    if model is not None:
        raise InputError(f"priors go with bayes on its own, not with {given!r}")
    return searcher
