"""Weather outlooks: fetching them from a provider or a URL, receiving them on MQTT, and storing them."""
