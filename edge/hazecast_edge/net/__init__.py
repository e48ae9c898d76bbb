"""Network transport: MQTT clients and topics, and a bounded HTTP client and server."""
