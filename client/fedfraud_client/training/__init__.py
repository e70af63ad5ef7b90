"""What a site computes from its rows. Nothing here can send anything."""
