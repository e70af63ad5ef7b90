"""From parsed columns to the features that models read."""
