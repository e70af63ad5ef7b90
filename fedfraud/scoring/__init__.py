"""Using a trained model: in Python, over HTTP, or exported."""
