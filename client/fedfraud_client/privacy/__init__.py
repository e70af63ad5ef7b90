"""The gate's part of differential privacy: clipping, noise and the ledger."""
