"""Comparing searchers and models on recordings.

docs/how-to/compare-searchers.md describes the method.
"""

from tunefork.comparison.api import Comparison, compare
from tunefork.comparison.model_study.api import study_models

__all__ = ["Comparison", "compare", "study_models"]
