# One bank's site, and optionally its scoring service. See docs/containers.md.
name: fedfraud-bank

x-site-image: &site-image
  build: { context: ../.., dockerfile: deploy/Dockerfile, target: site }
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  site:
    <<: *site-image
    command: [client, run, /state/site, --log-format, json]
    volumes:
      - state:/state
      - ${DATA:?set DATA to the folder of your export}:/data:ro

  # It sees the models that you have chosen to serve, and neither the data nor the site's key.
  scoring:
    <<: *site-image
    profiles: [scoring]
    command: [serve, /models/live.fedfraud, --host, 0.0.0.0, --port, "8080", --behind-tls-proxy, --log-format, json]
    environment:
      FEDFRAUD_TOKEN: ${FEDFRAUD_TOKEN:-}
      NUMBA_CACHE_DIR: /tmp/cache
    # Plain HTTP reaches only the host's loopback. For other machines, put a proxy there or add tls.yml.
    ports: ["127.0.0.1:${PORT:-8080}:8080"]
    volumes: ["${MODELS:-./models}:/models:ro"]
    healthcheck:
      # Unlike urllib, http.client takes no proxy from the environment.
      test:
        - CMD
        - python
        - -c
        - |
          import http.client
          service = http.client.HTTPConnection('127.0.0.1:8080')
          service.request('GET', '/health')
          raise SystemExit(service.getresponse().status != 200)
      interval: 15s
      start_period: 60s

volumes:
  state:
