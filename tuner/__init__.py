"""Spaces, problems, the loop, results, and the backends that measure."""
