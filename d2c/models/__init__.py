"""Trained models: scoring, calibration, prediction and export."""
