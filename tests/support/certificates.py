"""Certificate and password files for a Mosquitto with TLS and authentication."""

import ipaddress
import subprocess
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.servers import find_program, get_program_environment


def create_certificate(directory):
    """Write a self-signed certificate for 127.0.0.1, and return (certificate path, key path)."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=test broker")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem, paths = serialization.Encoding.PEM, (directory / "broker.crt", directory / "broker.key")
    paths[0].write_bytes(certificate.public_bytes(pem))
    paths[1].write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return paths


def write_password_file(path, **passwords):
    path.write_text("".join(f"{user}:{password}\n" for user, password in passwords.items()))
    subprocess.run(
        [find_program("mosquitto_passwd", "mosquitto"), "-U", path], check=True, env=get_program_environment()
    )
    return path
