"""Measuring scores: curves, calibration and drift."""
