#!/bin/sh
# The entry point of the `retrain` service. `public-key` prints the key that the agent must trust.
# Any other arguments are options of `hazecast retrain`.
set -eu
key_directory=/var/lib/hazecast-operator

[ -e "$key_directory/signing.key" ] || hazecast keygen --out "$key_directory" >/dev/null
[ "${1:-}" != public-key ] || exec cat "$key_directory/signing.pub"
exec hazecast retrain /var/lib/hazecast --key "$key_directory/signing.key" "$@"
