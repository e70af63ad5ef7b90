"""One party of XGBoost's federated plugin: `server PORT SITES`, or `site PORT SITES RANK DATA MODEL`.

A site imports everything, says so, and waits for a line on standard input before it reads its data.
"""

import sys

import pandas as pd
import xgboost
import xgboost.federated

from harness import XGBOOST_SETTINGS

role, port, sites, *rest = sys.argv[1:]
if role == "server":
    xgboost.federated.run_federated_server(n_workers=int(sites), port=int(port))
else:
    rank, data, model = rest
    address = {
        "federated_server_address": f"127.0.0.1:{port}",
        "federated_world_size": int(sites),
        "federated_rank": int(rank),
    }
    with xgboost.collective.CommunicatorContext(dmlc_communicator="federated", **address):
        print("ready", flush=True)
        input()
        table = pd.read_parquet(data)
        # More threads than its share of the cores make it several times slower.
        rows = xgboost.DMatrix(table.drop(columns="Class"), table.Class, nthread=1)
        booster = xgboost.train(XGBOOST_SETTINGS | {"nthread": 1}, rows, 200)
        if rank == "0":
            booster.save_model(model)
        print("done", flush=True)
