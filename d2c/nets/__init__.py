"""Generators of the net and solver files: a trunk, a head and a recipe."""
