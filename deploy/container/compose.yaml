# The whole stack. The agent's broker is the one in site/site.toml.
# Run ./setup.sh once, then: docker compose up -d --build
name: hazecast

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  logging: { driver: local } # rotates logs, unlike the default driver

x-site-environment: &site-environment
  TZ: ${TZ:-UTC}
  HAZECAST_CONFIG: /etc/hazecast/site.toml
  HAZECAST_MQTT_USERNAME: ${MQTT_USERNAME?run ./setup.sh first}
  HAZECAST_MQTT_PASSWORD: ${MQTT_PASSWORD?run ./setup.sh first}

services:
  agent:
    <<: *service
    build: { context: ../.., dockerfile: deploy/container/Dockerfile }
    command: run --influx http://influxdb:8086 --bucket air --http 0.0.0.0:8096
    environment:
      <<: *site-environment
      HAZECAST_INFLUX_USERNAME: agent
      HAZECAST_INFLUX_PASSWORD: ${INFLUX_AGENT_PASSWORD:?run ./setup.sh first}
    read_only: true
    tmpfs: [/tmp]
    init: true
    volumes:
      - ./site:/etc/hazecast:ro
      - state:/var/lib/hazecast
    ports: [127.0.0.1:8096:8096]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8096/healthz')"]
      interval: 1m
    extra_hosts: [host.docker.internal:host-gateway] # for a broker on this computer
    depends_on:
      mosquitto: { condition: service_started, required: false }
      influxdb: { condition: service_started }

  # Run once with: docker compose run --rm --build retrain
  retrain:
    <<: *service
    profiles: [retrain]
    restart: "no"
    build: { context: ../.., dockerfile: deploy/container/Dockerfile, args: { EXTRAS: "[train]" } }
    entrypoint: [sh, /retrain.sh]
    environment:
      <<: *site-environment
      XDG_CACHE_HOME: /tmp
      MPLCONFIGDIR: /tmp
    read_only: true
    tmpfs: [/tmp]
    init: true
    cpu_shares: 2 # the minimum, so the agent has priority
    volumes:
      - ./retrain.sh:/retrain.sh:ro
      - ./site:/etc/hazecast:ro
      - state:/var/lib/hazecast
      - operator:/var/lib/hazecast-operator
    extra_hosts: [host.docker.internal:host-gateway]

  mosquitto:
    <<: *service
    profiles: [broker] # setup.sh enables it, unless the site has its own broker
    image: eclipse-mosquitto:2.0.23
    user: "1883:1883"
    command:
      - sh
      - -ec
      - |
        umask 077
        printf 'agent:%s\nsensors:%s\n' "$$AGENT_PASSWORD" "$$SENSORS_PASSWORD" >/mosquitto/data/passwords
        mosquitto_passwd -U /mosquitto/data/passwords
        exec mosquitto -c /mosquitto/config/mosquitto.conf
    environment:
      AGENT_PASSWORD: ${MQTT_AGENT_PASSWORD:?run ./setup.sh first}
      SENSORS_PASSWORD: ${MQTT_SENSORS_PASSWORD:?run ./setup.sh first}
    volumes:
      - ./mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - ../mosquitto/hazecast.conf:/mosquitto/config/conf.d/hazecast.conf:ro
      - mosquitto:/mosquitto/data
    ports: ["${MQTT_ADDRESS:-127.0.0.1}:1883:1883"]

  influxdb:
    <<: *service
    image: influxdb:1.13.2
    environment:
      INFLUXDB_DB: air
      INFLUXDB_REPORTING_DISABLED: "true"
      INFLUXDB_MONITOR_STORE_ENABLED: "false" # it writes every ten seconds, which wears an SD card
      INFLUXDB_HTTP_AUTH_ENABLED: "true"
      INFLUXDB_ADMIN_USER: admin
      INFLUXDB_ADMIN_PASSWORD: ${INFLUX_ADMIN_PASSWORD:?run ./setup.sh first}
      INFLUXDB_USER: agent
      INFLUXDB_USER_PASSWORD: ${INFLUX_AGENT_PASSWORD:?run ./setup.sh first}
      INFLUXDB_READ_USER: grafana
      INFLUXDB_READ_USER_PASSWORD: ${INFLUX_GRAFANA_PASSWORD:?run ./setup.sh first}
    volumes: [influxdb:/var/lib/influxdb]
    ports: [127.0.0.1:8086:8086]

  grafana:
    <<: *service
    image: grafana/grafana:12.3.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_ADMIN_PASSWORD:?run ./setup.sh first}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      HAZECAST_INFLUX_URL: http://influxdb:8086
      HAZECAST_INFLUX_BUCKET: air
      HAZECAST_INFLUX_USERNAME: grafana
      HAZECAST_INFLUX_PASSWORD: ${INFLUX_GRAFANA_PASSWORD:?run ./setup.sh first}
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: [127.0.0.1:3000:3000]
    depends_on: [influxdb]

volumes:
  state:
  operator: # the signing key and the record of releases
  mosquitto:
  influxdb:
  grafana:
