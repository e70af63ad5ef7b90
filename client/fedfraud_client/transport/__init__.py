"""How requests reach the gate: the Flower ClientApp and the gRPC stream."""
