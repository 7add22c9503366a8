"""The papers' tables, figures and claims: what to run, running it, and the report."""
