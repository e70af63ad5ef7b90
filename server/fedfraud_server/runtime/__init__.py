"""What a running job has: its loop, checkpoints, progress and outcome."""
