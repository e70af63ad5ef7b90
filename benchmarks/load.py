"""Load on a scoring service, from wrk."""

import json
import re
import subprocess
from typing import NamedTuple

_UNITS = {"us": 1e-3, "ms": 1, "s": 1e3}


class Load(NamedTuple):
    rate: float
    p99_ms: float
    answered: int
    failed: int


def write_script(path, records):
    """A wrk script that sends the records in turn, one a request."""
    (bodies := path.with_suffix(".jsonl")).write_text(
        "".join(json.dumps({"records": [record]}) + "\n" for record in records)
    )
    path.write_text(
        "local requests, n, headers = {}, 0, {['Content-Type'] = 'application/json'}\n"
        f"function init() for body in io.lines([==[{bodies}]==]) do\n"
        "  requests[#requests + 1] = wrk.format('POST', '/score', headers, body)\n"
        "end end\n"
        "function request() n = n % #requests + 1; return requests[n] end\n"
    )
    return path


def load(url, script, connections, seconds):
    command = (
        f"wrk --threads 1 --connections {connections} --duration {seconds}s --latency --script {script} {url}"
    )
    printed = subprocess.run(command.split(), check=True, capture_output=True, text=True).stdout
    rate, answered = (
        float(re.search(pattern, printed)[1])
        for pattern in (r"Requests/sec: *([\d.]+)", r"(\d+) requests in")
    )
    p99, unit = re.search(r"99% +([\d.]+)(\w+)", printed).groups()
    failures = re.findall(r"(?:connect|read|write|timeout|responses:) (\d+)", printed)
    return Load(rate, float(p99) * _UNITS[unit], int(answered), sum(map(int, failures)))
