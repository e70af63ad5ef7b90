"""The scoring service as a real process, and what it says of itself."""

import json
import os
from contextlib import contextmanager

import httpx
from prometheus_client.parser import text_string_to_metric_families

from fedfraud.cluster import free_port
from support import eventually, start


def as_records(table):
    return json.loads(table.to_json(orient="records", date_format="iso"))


@contextmanager
def serving(model, *options, scheme="http", verify=True, launcher=start, **environment):
    """Yields a client, whose `process` is the service. Unless the test ends that, it must stop cleanly."""
    port = free_port()
    log = model.parent / "service.log"
    process = launcher("serve", model, "--port", port, *options, log=log, env=os.environ | environment)
    try:
        url = f"{scheme}://127.0.0.1:{port}"
        with httpx.Client(base_url=url, verify=verify, trust_env=False, timeout=60) as client:

            def is_up():
                assert process.poll() is None, log.read_text()
                try:
                    return client.get("/health").is_success
                except httpx.ConnectError:
                    return False

            eventually(is_up)
            client.process = process
            yield client
    finally:
        if process.returncode is None:
            process.terminate()
            assert process.wait(30) == 0


def metric(client, name, **labels):
    """A sample's value, or None."""
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return next((s.value for s in samples if s.name == name and s.labels.items() >= labels.items()), None)
