"""`fedfraud demo`: a whole federation on generated data."""
