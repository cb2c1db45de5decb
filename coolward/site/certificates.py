"""The application certificates of OPC UA, as files in DER or PEM."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from coolward.site.errors import BadInput

_MOST_BYTES = 100_000
_LIFE = timedelta(days=10 * 365)


@contextmanager
def _content(path: Path, what: str) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            yield file.read(_MOST_BYTES)
    except FileNotFoundError:
        raise BadInput(f"{path}: does not exist. Run `coolward certificates` on the site file.") from None
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}.") from None
    except ValueError, TypeError, UnsupportedAlgorithm, x509.InvalidVersion:
        raise BadInput(f"{path}: is not {what}. Export it again, as DER or PEM.") from None


def read_certificate(path: Path) -> x509.Certificate:
    """Raises `BadInput`, as all of these do."""
    with _content(path, "an RSA certificate") as data:
        load = x509.load_pem_x509_certificate if b"-----BEGIN" in data else x509.load_der_x509_certificate
        if not isinstance((certificate := load(data)).public_key(), rsa.RSAPublicKey):
            raise TypeError
        return certificate


def read_pair(certificate_file: Path, key_file: Path) -> tuple[x509.Certificate, rsa.RSAPrivateKey]:
    certificate = read_certificate(certificate_file)
    with _content(key_file, "a private key without a passphrase") as data:
        load = serialization.load_pem_private_key if b"-----BEGIN" in data else serialization.load_der_private_key
        key = load(data, None)
    if not isinstance(key, rsa.RSAPrivateKey) or key.public_key() != certificate.public_key():
        raise BadInput(f"{key_file}: is not the key of {certificate_file}. Name the key that was made with it.")
    return certificate, key


def make_pair(certificate_file: Path, key_file: Path, name: str) -> bool:
    """A self-signed certificate and its key. False, with nothing changed, if either file exists."""
    if os.path.lexists(certificate_file) or os.path.lexists(key_file):
        return False
    key, host, now = rsa.generate_private_key(65537, 2048), socket.gethostname(), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    names = [x509.UniformResourceIdentifier(f"urn:{host}:{name}"), x509.DNSName(host)]
    roles = [ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH]
    # Part 6, 6.2.2: signature, non-repudiation, key and data encipherment and, if self-signed, certificate signing.
    uses = x509.KeyUsage(True, True, True, True, False, True, False, False, False)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # the peer's clock may be behind
        .not_valid_after(now + _LIFE)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(uses, critical=True)
        .add_extension(x509.ExtendedKeyUsage(roles), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    _create(key_file, pem, 0o600)
    save_certificate(certificate_file, certificate)
    return True


def save_certificate(path: Path, certificate: x509.Certificate) -> None:
    encoding = serialization.Encoding.PEM if path.suffix == ".pem" else serialization.Encoding.DER
    _create(path, certificate.public_bytes(encoding), 0o644)


def _create(path: Path, content: bytes, mode: int) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
    except OSError as error:
        raise BadInput(f"{path}: cannot be written: {error.strerror}.") from None


def application_uri(certificate: x509.Certificate) -> str:
    """A peer refuses an application that calls itself anything else."""
    for extension in certificate.extensions:
        if isinstance(extension.value, x509.SubjectAlternativeName):
            return next(iter(extension.value.get_values_for_type(x509.UniformResourceIdentifier)), "")
    return ""


def thumbprint(certificate: x509.Certificate) -> str:
    """SHA-1, which is what servers show."""
    return certificate.fingerprint(hashes.SHA1()).hex().upper()
