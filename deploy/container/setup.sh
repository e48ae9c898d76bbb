#!/bin/sh
# Usage: setup.sh [BROKER_URL]
# Create what compose.yaml needs: site/site.toml, and random passwords in .env. Existing settings are kept.
# The bundled broker runs only if site.toml names it, so run this again after changing the broker there.
set -eu
cd "$(dirname "$0")"
bundled_url=mqtt://mosquitto:1883

exit_with_error() {
    echo "Error: $*" >&2
    exit 1
}

# A source's own `broker` key comes after a heading, and does not count.
has_site_broker() {
    awk '/^[ \t]*\[/ { in_table = 1 }
        /^[ \t]*\[ *broker *\]/ || (!in_table && /^[ \t]*broker[ \t]*[.=]/) { found = 1 }
        END { exit !found }' site/site.toml
}

set_variable() {
    sed -i "/^$1=/d" .env
    [ -z "$(tail -c 1 .env)" ] || echo >>.env
    echo "$1=$2" >>.env
}

broker_url=${1:-$bundled_url}
echo "$broker_url" | grep -qxE 'mqtts?://[][A-Za-z0-9.:_-]+' ||
    exit_with_error "BROKER_URL should look like mqtt://host:1883, without a login."
case $broker_url in *://localhost | *://localhost:* | *://127.*)
    exit_with_error "In a container, that address is the container itself. Use mqtt://host.docker.internal:1883."
    ;;
esac

[ -e site/site.toml ] || install -D -m 644 ../site.toml site/site.toml
if ! has_site_broker; then
    printf '\n[broker]\nurl = "%s"\n' "$broker_url" >>site/site.toml
elif [ $# -gt 0 ] && ! grep -v '^ *#' site/site.toml | grep -qF "\"$broker_url\""; then
    exit_with_error "site/site.toml already has a broker. Change it there, and run this without BROKER_URL."
fi

[ -e .env ] || (
    umask 077
    for name in MQTT_AGENT MQTT_SENSORS INFLUX_ADMIN INFLUX_AGENT INFLUX_GRAFANA GRAFANA_ADMIN; do
        echo "${name}_PASSWORD=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')"
    done >.env
    echo "TZ=$(readlink /etc/localtime | sed 's,.*zoneinfo/,,')" >>.env
    printf '\n# Lets sensors on the network reach the broker:\n# MQTT_ADDRESS=0.0.0.0\n\n' >>.env
)

bundled_password="\${MQTT_AGENT_PASSWORD}"
if grep -qE "^[^#]*mqtt://mosquitto(:1883)?[\"']" site/site.toml; then
    set_variable MQTT_USERNAME agent
    set_variable MQTT_PASSWORD "$bundled_password"
    set_variable COMPOSE_PROFILES broker
else
    if ! grep -q '^MQTT_PASSWORD=' .env || grep -qxF "MQTT_PASSWORD=$bundled_password" .env; then
        set_variable MQTT_USERNAME "''"
        set_variable MQTT_PASSWORD "''"
    fi
    set_variable COMPOSE_PROFILES ''
    echo "The bundled broker is off. If yours needs a login, set MQTT_USERNAME and MQTT_PASSWORD in .env."
fi
echo "The passwords are in $PWD/.env. Next, in that directory: docker compose up -d --build"
