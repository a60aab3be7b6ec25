"""Choosing a configuration for any problem size, from the measurements at a few."""
