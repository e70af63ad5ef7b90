#!/bin/sh
# Sets up the example federation of docker-compose.yml: generated data, keys and certificates.
# It plays every party at once. In a real federation each runs its own line, and only a request
# and a kit ever change hands.
#
# Usage: provision.sh COORDINATOR_VOLUME HOST:PORT BANK_VOLUME...
set -eu
coordinator=$1/coordinator
address=$2
shift 2

[ -e "$coordinator/server.toml" ] || fedfraud server init "$coordinator" --address "$address"

number=0
for volume in "$@"; do
    site=$volume/site
    if [ ! -e "$site/kit.toml" ]; then
        if [ "${FEDFRAUD_SCENARIO:-cards}" = calls ]; then
            fedfraud generate calls --member $number --out "$volume/data"
            data="--data $volume/data/nodes.parquet --edges $volume/data/edges.parquet"
        else
            fedfraud generate cards --member $number --out "$volume/data"
            data="--data $volume/data/payments.csv"
        fi
        # shellcheck disable=SC2086
        [ -e "$site/site.toml" ] || fedfraud client init "$site" --name "$(basename "$volume")" $data \
            --allow local-trees --allow signals
        # The bank's own container mounts this volume elsewhere, so make the paths relative to the site.
        sed -i "s|\"$volume/|\"../|" "$site/site.toml"
        fedfraud server approve "$coordinator" "$site/request.pem" --out "$volume/kit"
        fedfraud client join "$site" "$volume/kit"
    fi
    number=$((number + 1))
done
