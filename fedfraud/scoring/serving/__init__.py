"""The scoring service: JSON records in, scores out, over HTTP."""
