"""Secure aggregation: members' identities, pairwise masks and fixed-point words."""
