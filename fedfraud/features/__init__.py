"""Deriving features from raw payments and call records."""
