"""The parameter database: winners go in, and parameters for a size and a device come out."""

from tunefork.database.lookup import retrieve_parameters
from tunefork.database.overrides import override_parameters
from tunefork.database.winners import store_winner

__all__ = ["override_parameters", "retrieve_parameters", "store_winner"]
