"""A real SuperLink with TLS and authenticated SuperNodes on loopback, started as docs/flower.md says."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fedfraud.cluster import free_port
from fedfraud_server.service.folder import CoordinatorFolder
from support import eventually

APP = Path(__file__).parents[1] / "deploy" / "flower"


@contextmanager
def superlink(root, sites):
    """Yield a function that runs a job file there, and returns what `flwr run` printed."""
    port, keys = free_port(), CoordinatorFolder.create(root / "link", "127.0.0.1:1").path
    (home := root / "flower-home").mkdir()
    (home / "config.toml").write_text(
        f'[superlink.lab]\naddress = "127.0.0.1:{port}"\nroot-certificates = "{keys}/authority.pem"\n'
    )
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "FLWR_HOME": str(home),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
    }

    def flwr(*arguments):
        done = subprocess.run(
            ["flwr", *map(str, arguments)], env=environment, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    def start(name, line):
        with (root / f"{name}.out").open("wb") as output:
            process = subprocess.Popen(
                line.split(), env=environment, stdout=output, stderr=output, start_new_session=True
            )
        stack.callback(process.wait)
        stack.callback(os.killpg, process.pid, signal.SIGKILL)

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with ExitStack() as stack:
        start(
            "superlink",
            f"flower-superlink --host 127.0.0.1 --port {port} --ssl-ca-certfile {keys}/authority.pem "
            f"--ssl-certfile {keys}/server.pem --ssl-keyfile {keys}/server.key --enable-supernode-auth "
            "--disable-runtime-dependency-installation",
        )
        eventually(is_listening)
        for site in sites:
            key, path = ec.generate_private_key(ec.SECP384R1()), site.path / "supernode"
            path.write_bytes(
                key.private_bytes(
                    serialization.Encoding.PEM,
                    serialization.PrivateFormat.OpenSSH,
                    serialization.NoEncryption(),
                )
            )
            path.with_suffix(".pub").write_bytes(
                key.public_key().public_bytes(
                    serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
                )
            )
            flwr("supernode", "register", path.with_suffix(".pub"), "lab")
            start(
                site.name,
                f"flower-supernode --superlink 127.0.0.1:{port} --root-certificates {keys}/authority.pem "
                f"--auth-supernode-private-key {path} --host 127.0.0.1 --port {free_port()} "
                f"--node-config site='{site.path}'",
            )
        yield lambda job, out: flwr(
            "run", APP, "lab", "--stream", "--run-config", f"job='{job}' out='{out}' sites={len(sites)}"
        )
