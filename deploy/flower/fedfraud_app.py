"""What `flwr run` sends. The code itself is the fedfraud that each machine has installed."""

from fedfraud.flower_apps import make_client_app, make_server_app

server_app = make_server_app()
client_app = make_client_app()
