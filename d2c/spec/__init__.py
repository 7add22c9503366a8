"""A run's spec: its fields, the recipes that give their defaults, and the one place where it is resolved."""
