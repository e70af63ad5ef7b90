"""What the sites agree on before training: columns, the split and the bins."""
