"""What sites and the coordinator both use: jobs, messages, masks, the encoder and models."""

import os

# Flower reads these when it is first imported, and calls out unless they are set.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
