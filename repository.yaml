# Lets Home Assistant add this repository to its app store. The app is config.yaml.
name: Hazecast
