configuration:
  weather:
    name: Use a weather forecast
    description: >-
      Improves the later days. Sends your home's coordinates, rounded to about 1 km, to Open-Meteo
      (open-meteo.com) at the start and a few times a day. It also sees your IP address, but no readings.
      Its free service is for non-commercial use.
  outdoor:
    name: Outdoor sensors
    description: >-
      PM2.5 entity ids, such as sensor.garden_pm2_5. Only needed for one that Hazecast skipped or took to be indoors.
  indoor:
    name: Indoor sensors
    description: >-
      PM2.5 entity ids. Only needed for one that Hazecast skipped, such as an air purifier's, or took to be outdoors.
  exclude:
    name: Excluded entities
    description: Entity ids that Hazecast must not read. A device is left out once all its PM2.5 entities are.
  standard:
    name: Air quality index
    description: By default, the index of your time zone's region, or else that of the United States.
  prefix:
    name: MQTT topic prefix
    description: Change it from hazecast only if another Hazecast agent uses the same broker.
  broker:
    name: MQTT broker
    description: Such as mqtt://192.168.1.2:1883. Leave it empty to use the Mosquitto broker app.
  username:
    name: MQTT user name
    description: For the broker that you named above.
  password:
    name: MQTT password
    description: For the broker that you named above.
