"""Measuring models on a bank's own rows."""
