"""The running coordinator: its folder, its members and its queue of jobs."""
