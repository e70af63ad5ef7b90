# One bank's site, and optionally its scoring service and a store for that. See docs/containers.md.
name: fedfraud-bank

x-locked-down: &locked-down
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-site-image: &site-image
  <<: *locked-down
  build: { context: ../.., dockerfile: deploy/Dockerfile, target: site }

services:
  site:
    <<: *site-image
    command: [client, run, /state/site, --log-format, json]
    volumes:
      - state:/state
      - ${DATA:?set DATA to the folder of your export}:/data:ro

  # It sees the files that you put in its folder, and neither the export nor the site's key.
  scoring:
    <<: *site-image
    profiles: [scoring]
    command: [serve, /models/live.fedfraud, --host, 0.0.0.0, --port, "8080", --behind-tls-proxy, --log-format, json]
    environment:
      FEDFRAUD_TOKEN: ${FEDFRAUD_TOKEN:-}
      FEDFRAUD_PAST: ${PAST:-}
      FEDFRAUD_SIGNALS: ${SIGNALS:-}
      FEDFRAUD_STATE: ${STATE:-/state/history}
      FEDFRAUD_STATE_KEY: ${FEDFRAUD_STATE_KEY:-}
      NUMBA_CACHE_DIR: /tmp/cache
    # Plain HTTP reaches only the host's loopback. For other machines, put a proxy there or add tls.yml.
    ports: ["127.0.0.1:${PORT:-8080}:8080"]
    volumes: ["${MODELS:-./models}:/models:ro", "history:/state"]
    networks: [default, store]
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

  # Card history for several scoring processes to share: STATE=redis://store:6379. Only they can reach it.
  store:
    <<: *locked-down
    profiles: [store]
    image: redis:7-alpine
    user: redis
    command: [redis-server, --appendonly, "yes", --save, "", --dir, /data]
    volumes: ["store:/data"]
    networks: [store]
    healthcheck: { test: [CMD, redis-cli, ping], interval: 15s }

networks:
  store: { internal: true }

volumes:
  state:
  history:
  store:
