"""Scoring a trained model: metrics, the faces that it has seen, calibration and its card."""
