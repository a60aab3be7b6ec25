"""Measurements of tunefork and its peers. Not installed: run them from a checkout."""
