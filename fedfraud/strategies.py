"""The Flower strategies, and the Grid that they run on. docs/research.md has examples.

def main(grid):
    PerformanceWeightedFedAvg().start(grid, grid.initial_arrays, num_rounds=10)

result = fedfraud.simulate("payments.csv", "is_fraud", model="cnn", strategy=main)
"""

from fedfraud_server.strategies.forest_merge import ForestMerge
from fedfraud_server.strategies.merging import MergeStrategy
from fedfraud_server.strategies.secure_grid import SecureGrid
from fedfraud_server.strategies.tree_merge import TreeMerge
from fedfraud_server.strategies.weighted_fedavg import PerformanceWeightedFedAvg

__all__ = ["ForestMerge", "MergeStrategy", "PerformanceWeightedFedAvg", "SecureGrid", "TreeMerge"]
