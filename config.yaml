# The Home Assistant app, with Dockerfile, DOCS.md and translations/. They are in the repository's root because
# the Supervisor builds an app from this file's directory alone, and the image needs the package's source.
name: Hazecast
version: "0.2.0" # the package's; users are offered an update when it changes
slug: hazecast
description: 96-hour air quality forecasts from your own PM2.5 sensors
arch: [aarch64, amd64]
homeassistant: "2025.6.0" # for recorder.get_statistics
homeassistant_api: true
services: ["mqtt:want"]
ingress: true
ingress_port: 8096
panel_icon: mdi:weather-hazy
panel_admin: false # the page only reads
backup: cold # a copy of an open SQLite database may be inconsistent
timeout: 30
options:
  weather: false
  outdoor: []
  indoor: []
  exclude: []
schema:
  weather: bool
  outdoor: [str]
  indoor: [str]
  exclude: [str]
  standard: list(us-2024|cn-2012|cn-2026|in|eu-2024|uk)?
  prefix: str?
  broker: str?
  username: str?
  password: password?
