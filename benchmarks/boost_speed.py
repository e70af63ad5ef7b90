"""Four site processes on ULB: `boost`, masked and over TLS, beside XGBoost's federated plugin.

The plugin listens on every interface, so run this in a network namespace of its own:

    unshare --net --map-root-user sh -c 'ip link set lo up && python benchmarks/boost_speed.py'
"""

import asyncio
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import xgboost
from sklearn.metrics import average_precision_score

import fedfraud
from fedfraud import submission
from fedfraud.cluster import free_port
from fedfraud_common.job import make_job
from harness import OUR_SETTINGS, enlarged, peak_megabytes, scratch, ulb, warm_cluster

SITES, REPEATS = 4, 3
PARTY = [sys.executable, str(Path(__file__).with_name("xgboost_party.py"))]


def time_xgboost(paths, test):
    port, model = free_port(), paths[0].with_name("xgboost.json")
    server = subprocess.Popen(
        [*PARTY, "server", str(port), str(SITES)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    sites = [
        subprocess.Popen([*PARTY, "site", *map(str, (port, SITES, rank, path, model))], **pipes)
        for rank, path in enumerate(paths)
    ]
    try:
        for site in sites:
            next(line for line in site.stdout if line == "ready\n")
        started = time.perf_counter()
        for site in sites:
            site.stdin.write("\n")
        next(line for line in sites[0].stdout if line == "done\n")
        seconds = time.perf_counter() - started
    finally:
        for process in (*sites, server):
            process.kill()
            process.wait()
    scores = xgboost.Booster(model_file=model).inplace_predict(test.drop(columns="Class"))
    return seconds, average_precision_score(test.Class, scores)


def time_ours(cluster, test):
    started = time.perf_counter()
    outcome = submission.train(
        cluster.folder.path, make_job(OUR_SETTINGS), cluster.root / "out", lambda event: None
    )
    seconds = time.perf_counter() - started
    return (
        seconds,
        average_precision_score(test.Class, fedfraud.Detector(outcome.model).score(test).score),
        outcome.summary.traffic,
    )


def slow_proxy(address, seconds_each_way=0.015):
    """An HTTP CONNECT proxy that holds every byte back, without limiting how many are under way."""

    async def relay(reader, writer):
        held = asyncio.Queue()

        async def release():
            while (item := await held.get())[1]:
                await asyncio.sleep(item[0] - time.monotonic())
                writer.write(item[1])
            writer.close()

        releasing = asyncio.create_task(release())
        while data := await reader.read(1 << 20):
            held.put_nowait((time.monotonic() + seconds_each_way, data))
        held.put_nowait((0, b""))
        await releasing

    async def tunnel(reader, writer):
        try:
            await reader.readuntil(b"\r\n\r\n")
            far_reader, far_writer = await asyncio.open_connection(*address.split(":"), limit=1 << 22)
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await asyncio.gather(relay(reader, far_writer), relay(far_reader, writer))
        except (OSError, asyncio.IncompleteReadError):
            writer.close()

    async def serve(port):
        await (await asyncio.start_server(tunnel, "127.0.0.1", port, limit=1 << 22)).serve_forever()

    threading.Thread(target=asyncio.run, args=[serve(port := free_port())], daemon=True).start()
    return f"http://127.0.0.1:{port}"


def main():
    interfaces = {name for _, name in socket.if_nameindex()} - {"sit0", "tunl0", "ip6tnl0"}
    if interfaces != {"lo"}:
        sys.exit(__doc__)
    train, test = ulb()
    for times in (1, 10):
        with scratch() as folder:
            table, paths = enlarged(train, times), [folder / f"{site}.parquet" for site in range(SITES)]
            for site, path in enumerate(paths):
                table[site::SITES].to_parquet(path, index=False)
            with warm_cluster(paths) as cluster:
                ours = [time_ours(cluster, test) for _ in range(REPEATS)]
                peaks = [peak_megabytes(process.pid) for process in cluster.processes.values()]
            theirs = [time_xgboost(paths, test) for _ in range(REPEATS)]
            our_seconds, their_seconds = (np.median([run[0] for run in runs]) for runs in (ours, theirs))
            print(f"{len(table):,} rows")
            print(f"  fedfraud {our_seconds:.2f} s, AP {ours[0][1]:.3f}; {ours[0][2]}")
            print(f"  peak MB: coordinator {peaks[0]}, largest site {max(peaks[1:])}")
            print(f"  XGBoost  {their_seconds:.2f} s, AP {theirs[0][1]:.3f}")
            print(f"  ratio {their_seconds / our_seconds:.2f}")
            print(f"  our processes' first job: {ours[0][0]:.2f} s, ratio {their_seconds / ours[0][0]:.2f}")
            if times == 1:
                with warm_cluster(paths, slow_proxy) as cluster:
                    print(
                        f"  fedfraud with 30 ms more a round trip: {time_ours(cluster, test)[0]:.2f} s",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
