"""From a site's export to parsed columns. Nothing here can send anything."""
