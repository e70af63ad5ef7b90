"""What runs at a site. Everything that leaves passes `gate.Gate`: start reading there."""
