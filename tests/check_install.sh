#!/bin/sh
# Installs fedfraud in a clean environment outside the checkout, and runs the demo's trees and the service there.
#
# Usage: check_install.sh WHEEL_OR_URL
set -eu
constraints=$(realpath "$(dirname "$0")/../constraints.txt")
scratch=$(mktemp -d)
service=
trap '[ -z "$service" ] || kill "$service"; rm -rf "$scratch"' EXIT

python3 -m venv "$scratch/venv"
"$scratch/venv/bin/pip" install --quiet --no-compile --constraint "$constraints" "$1"
cd "$scratch"
PATH=$scratch/venv/bin:$PATH
unset PYTHONPATH PYTHONDONTWRITEBYTECODE

fedfraud demo --model boost
port=$(python -c 'from fedfraud.cluster import free_port; print(free_port())')
fedfraud serve fedfraud-demo/model.fedfraud --port "$port" &
service=$!
python - "$port" <<'PYTHON'
import csv, json, sys, time, urllib.error, urllib.request

import fedfraud

path = "fedfraud-demo/data/next-month/payments.csv"
body = json.dumps({"records": [next(csv.DictReader(open(path)))]}).encode()
for _ in range(120):
    try:
        answer = json.load(urllib.request.urlopen(f"http://127.0.0.1:{sys.argv[1]}/score", body))
        break
    except urllib.error.URLError:
        time.sleep(0.5)
else:
    sys.exit("the service did not answer")
expected = fedfraud.load("fedfraud-demo/model.fedfraud").score(path)["score"][0].as_py()
assert abs(answer["results"][0]["score"] - expected) < 1e-9, (answer, expected)
print("The installed fedfraud trains and serves.")
PYTHON
