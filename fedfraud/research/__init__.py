"""`fedfraud sweep`: grids of simulations over seeds, with their tables and plots."""
