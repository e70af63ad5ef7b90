"""Two implementations of Flower's `Grid`: over gRPC with mutual TLS, and within one process."""
