"""The certificate authority of one sandbox. It can vouch only for the hosts that get a credential."""

import contextlib
import datetime
import ipaddress
import secrets
import ssl
import tempfile
import warnings
from collections.abc import Iterable

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import pkcs12
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from bashward.config.hosts import Address, HostRule
from bashward.guards.network.tls import new_context

_LIFETIME = datetime.timedelta(days=365)
_CLOCK_SKEW = datetime.timedelta(days=1)
_MOST_CONTEXTS = 64
_EVERY_ADDRESS = [x509.IPAddress(ipaddress.ip_network(text)) for text in ("0.0.0.0/0", "::/0")]


class Authority:
    """Its key is never written anywhere."""

    def __init__(self, hosts: Iterable[HostRule]) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"bashward proxy {secrets.token_hex(4)}")
        self._contexts: dict[str | Address, ssl.SSLContext] = {}
        usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)  # only signing
        certificate = (
            self._draft(self._name, self._key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(_constraints(hosts), critical=True)
            .sign(self._key, hashes.SHA256())
        )
        self.pem = certificate.public_bytes(serialization.Encoding.PEM)

    def context_for(self, host: str | Address) -> ssl.SSLContext:
        """For answering a client as `host`."""
        if host not in self._contexts:
            if len(self._contexts) >= _MOST_CONTEXTS:
                self._contexts.clear()
            self._contexts[host] = self._issue(host)
        return self._contexts[host]

    def _issue(self, host: str | Address) -> ssl.SSLContext:
        key = ec.generate_private_key(ec.SECP256R1())
        names: list[x509.GeneralName] = [
            x509.DNSName(host) if isinstance(host, str) else x509.IPAddress(host)
        ]
        if not isinstance(host, str) and host.is_loopback:
            names.append(x509.DNSName("localhost"))  # npm checks a bare address against this name
        certificate = (
            self._draft(_name("bashward proxy"), key)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .sign(self._key, hashes.SHA256())
        )
        # `ssl` loads a key only from a file, so this one lies there for a moment, encrypted.
        password = secrets.token_hex(32).encode()
        encoding, encryption = serialization.Encoding.PEM, serialization.BestAvailableEncryption(password)
        context = new_context(server=True)
        with tempfile.NamedTemporaryFile(prefix="bashward-", buffering=0) as file:
            file.write(certificate.public_bytes(encoding))
            file.write(key.private_bytes(encoding, serialization.PrivateFormat.PKCS8, encryption))
            context.load_cert_chain(file.name, password=password)
        return context

    def _draft(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        now = datetime.datetime.now(datetime.UTC)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(self._name)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - _CLOCK_SKEW)
            .not_valid_after(now + _LIFETIME)
            # Python 3.13 and later insist on both identifiers.
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(issuer, critical=False)
        )


def java_truststore(certificates: Iterable[bytes]) -> bytes:
    entries: list[pkcs12.PKCS12Certificate] = []
    # Some old roots break rules that `cryptography` warns of, or refuses.
    with warnings.catch_warnings(action="ignore"):
        for pem in certificates:
            with contextlib.suppress(ValueError):
                entries.append(
                    pkcs12.PKCS12Certificate(x509.load_pem_x509_certificate(pem), b"%d" % len(entries))
                )
        return pkcs12.serialize_java_truststore(entries, serialization.NoEncryption())


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _constraints(rules: Iterable[HostRule]) -> x509.NameConstraints:
    hosts = list(dict.fromkeys(rule.host for rule in rules))
    names = [host.removeprefix("*.") for host in hosts if isinstance(host, str)]
    ranges = [host for host in hosts if not isinstance(host, str)]
    if any(each.is_loopback for each in ranges):
        names.append("localhost")
    # A kind of name that the constraints do not mention is not constrained at all.
    permitted = [*map(x509.DNSName, dict.fromkeys(names or ["invalid"])), *map(x509.IPAddress, ranges)]
    return x509.NameConstraints(permitted, None if ranges else _EVERY_ADDRESS)
