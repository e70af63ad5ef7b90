"""XGBoost behind a plain FastAPI handler: `MODEL PORT`. It is async, and has one thread."""

import sys

import numpy as np
import uvicorn
import xgboost
from fastapi import FastAPI
from pydantic import BaseModel

booster = xgboost.Booster({"nthread": 1}, model_file=sys.argv[1])
columns, app = booster.feature_names, FastAPI()


class Batch(BaseModel):
    records: list[dict[str, float]]


@app.post("/score")
async def score(batch: Batch):
    rows = np.array([[record[name] for name in columns] for record in batch.records], np.float32)
    scores = booster.inplace_predict(rows, validate_features=False).tolist()
    return {"results": [{"score": score, "alert": int(score >= 0.5)} for score in scores]}


uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), log_level="warning", access_log=False)
