"""What the coordinator runs. It sees totals, and never a data file. Start reading at `training.train`."""
