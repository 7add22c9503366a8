"""Checks a GPU on drawn faces: agreement with the CPU, exact resume, and speed beside a tuned script."""
