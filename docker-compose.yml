# An example federation on one machine, on generated data: `docker compose up` provisions a
# coordinator and three banks, and trains. See docs/containers.md.
name: fedfraud

x-locked-down: &locked-down
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-coordinator-image: &coordinator-image
  <<: *locked-down
  build: { context: ., dockerfile: deploy/Dockerfile, target: coordinator }

x-bank: &bank
  <<: *locked-down
  build: { context: ., dockerfile: deploy/Dockerfile, target: site }
  command: [client, run, /state/site]
  healthcheck: { test: [CMD, fedfraud, client, health, /state/site], interval: 5s, start_period: 90s }
  restart: unless-stopped
  depends_on:
    coordinator: { condition: service_healthy }

services:
  provision:
    <<: *coordinator-image
    entrypoint: [sh, /provision.sh]
    command: [/coordinator, "coordinator:9443", /banks/north, /banks/harbour, /banks/summit]
    environment:
      FEDFRAUD_SCENARIO: ${SCENARIO:-cards}
    healthcheck: { disable: true }
    network_mode: none
    volumes:
      - ./deploy/provision.sh:/provision.sh:ro
      - coordinator:/coordinator
      - north:/banks/north
      - harbour:/banks/harbour
      - summit:/banks/summit

  coordinator:
    <<: *coordinator-image
    command: [server, run, /state/coordinator]
    healthcheck:
      test: [CMD, fedfraud, server, health, /state/coordinator, --process]
      interval: 5s
      start_period: 90s
    restart: unless-stopped
    volumes: ["coordinator:/state"]
    depends_on:
      provision: { condition: service_completed_successfully }

  north: { <<: *bank, volumes: ["north:/state"] }
  harbour: { <<: *bank, volumes: ["harbour:/state"] }
  summit: { <<: *bank, volumes: ["summit:/state"] }

  train:
    <<: *coordinator-image
    command: [server, train, /state/coordinator, "/jobs/${JOB:-boost}.toml", --out, /state/run]
    healthcheck: { disable: true }
    network_mode: none
    volumes: ["coordinator:/state", "./deploy/jobs:/jobs:ro"]
    depends_on:
      north: { condition: service_healthy }
      harbour: { condition: service_healthy }
      summit: { condition: service_healthy }

  # Run it nightly: `docker compose run --rm refresh`.
  refresh:
    <<: *coordinator-image
    profiles: [refresh]
    command: [server, signals, /state/coordinator, /jobs/boost.toml]
    healthcheck: { disable: true }
    network_mode: none
    volumes: ["coordinator:/state", "./deploy/jobs:/jobs:ro"]
    depends_on:
      coordinator: { condition: service_healthy }

  # North's scoring service, which follows each refresh, and the store of its cards' history.
  scoring:
    <<: *bank
    profiles: [scoring]
    command: [serve, /north/site/models/latest.fedfraud, --host, 0.0.0.0, --behind-tls-proxy,
      --past, /north/data/payments.csv, --signals, /north/site/signals.fedfraud, --state, "redis://store:6379"]
    environment:
      FEDFRAUD_TOKEN: ${FEDFRAUD_TOKEN:-}
      FEDFRAUD_STATE_KEY: ${FEDFRAUD_STATE_KEY:-}
      NUMBA_CACHE_DIR: /tmp/cache
    healthcheck: { disable: true }
    ports: ["127.0.0.1:8080:8080"]
    networks: [default, store]
    volumes: ["north:/north:ro"]
    depends_on:
      train: { condition: service_completed_successfully }
      store: { condition: service_healthy }

  store:
    <<: *locked-down
    profiles: [scoring]
    image: redis:7-alpine
    user: redis
    command: [redis-server, --appendonly, "yes", --save, "", --dir, /data]
    healthcheck: { test: [CMD, redis-cli, ping], interval: 5s }
    restart: unless-stopped
    networks: [store]
    volumes: ["store:/data"]

networks:
  store: { internal: true }

volumes:
  store:
  coordinator:
  north:
  harbour:
  summit:
