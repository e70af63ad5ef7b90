"""A private `boost` job beside a default one, on ULB over five warm sites. A number limits the rows."""

import sys

from fedfraud import submission
from fedfraud_common.job import make_job
from harness import median_seconds, scratch, ulb, warm_cluster

SITES = 5

if __name__ == "__main__":
    train = ulb()[0].iloc[: int(sys.argv[1]) if sys.argv[1:] else None]
    with scratch() as folder:
        paths = [folder / f"{site}.parquet" for site in range(SITES)]
        for site, path in enumerate(paths):
            train.iloc[site::SITES].to_parquet(path)
        with warm_cluster(paths) as cluster:
            for name, settings in (("default", {}), ("ε = 1", {"epsilon": 1}), ("ε = 8", {"epsilon": 8})):
                job = make_job({"label": "Class", "model": "boost", **settings})

                def run(job=job):
                    return submission.train(
                        cluster.folder.path, job, folder / "run", lambda event: None
                    ).summary

                traffic = run().traffic  # The first job loads libraries.
                print(
                    f"{name}: {median_seconds(run, 3):.2f} s, {traffic.round_trips} round trips, "
                    f"{traffic.bytes_from_sites / 1e6:.1f} MB from the sites"
                )
