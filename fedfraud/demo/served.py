"""The demo's last step: a real scoring service decides on raw payments."""

import http.client
import json
import secrets
import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from fedfraud.cluster import Cluster, free_port
from fedfraud_common import files
from fedfraud_common.errors import FedfraudError
from fedfraud_common.features.signals import SIGNALS_FILE
from fedfraud_common.model import MODEL_FILE

_NAME = "service"


class Service:
    """One more of the cluster's processes, so that it ends with them."""

    def __init__(self, cluster: Cluster, out: Path, past: Path) -> None:
        self._cluster, self._port, self._token = cluster, free_port(), secrets.token_hex(16)
        token_file = cluster.root / "token"
        files.write(token_file, self._token, private=True)
        options = {
            "port": self._port,
            "past": past,
            "signals": out / SIGNALS_FILE,
            "state": cluster.root / _NAME,
            "token-file": token_file,
        }
        cluster.run(
            _NAME, "serve", str(out / MODEL_FILE), *(f"--{key}={value}" for key, value in options.items())
        )

    def decisions(self, payments: Mapping[str, Mapping[str, object]]) -> list[str]:
        """A line for each payment, and for each of an alert's reasons."""
        answer = json.loads(self._post(json.dumps({"records": list(payments.values()), "reasons": 3})))
        lines = []
        for (place, payment), result in zip(payments.items(), answer["results"], strict=True):
            verdict = "alert, because of" if result["alert"] else "no alert"
            lines.append(f"{payment['amount']:.2f} at {place}: score {result['score']:.3f}, {verdict}")
            if result["alert"]:
                lines += [f"    {reason['column']}: {reason['value']}" for reason in result["reasons"]]
        return lines

    def _post(self, body: str) -> bytes:
        while self._cluster.processes[_NAME].poll() is None:
            try:
                with closing(http.client.HTTPConnection("127.0.0.1", self._port)) as connection:
                    connection.request("POST", "/score", body, {"Authorization": f"Bearer {self._token}"})
                    if (response := connection.getresponse()).status == http.client.OK:
                        return response.read()
                    raise FedfraudError(f"the demo's service answered {response.status}: {response.read()!r}")
            except ConnectionError:
                time.sleep(0.05)
        raise FedfraudError(f"the demo's service stopped:\n{self._cluster.output(_NAME).read_text()}")
