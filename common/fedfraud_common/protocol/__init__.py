"""What the coordinator and the sites say to each other, and how it travels."""
