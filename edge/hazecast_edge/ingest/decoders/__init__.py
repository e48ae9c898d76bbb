"""Decoders from the payloads that sensors send to readings.

`native` decodes the native topic, and `payload_decoder` every configured source. `records`, `senml` and
`line_protocol` flatten a payload, `path_roles` finds what each path means, and `scalars` parses the values.
"""
