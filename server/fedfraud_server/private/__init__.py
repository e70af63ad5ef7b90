"""The coordinator's half of a job with `epsilon`: learners that ask little, from totals that are noisy."""
