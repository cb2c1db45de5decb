"""OPC UA in a site file."""

import base64
import re
from collections.abc import Hashable
from functools import cached_property
from pathlib import Path
from typing import Literal, Self
from urllib.parse import quote, unquote, urlsplit
from uuid import UUID

from pydantic import field_validator, model_validator

from coolward.site.errors import Mistake
from coolward.site.secrets import File, Secret
from coolward.site.wire import Connection, Location, RawType

type Identifier = int | str | UUID | bytes

VARIANT_TYPES = dict(zip(RawType, (1, 4, 5, 6, 7, 8, 9, 10, 11), strict=True))
"""The number that OPC UA gives each type (Part 6, 5.1.2)."""


def parse_address(address: str) -> tuple[str, Identifier]:
    """Namespace URI and identifier. Raises `Mistake`."""
    try:
        if match := re.fullmatch(r"nsu=([^;]+);([sigb])=(.+)", address):
            uri, kind, text = unquote(match[1]), match[2], match[3]
            if kind == "s":
                return uri, text
            if kind != "i":
                return uri, UUID(text) if kind == "g" else base64.b64decode(text, validate=True)
            if 0 <= int(text) < 2**32:
                return uri, int(text)
    except ValueError:
        pass
    why = " A namespace's number can change when its server restarts." if address.startswith("ns=") else ""
    raise Mistake(f'{address!r} is not an address. Write "nsu=URI;s=NAME" or "nsu=URI;i=NUMBER".{why}')


def address_of(uri: str, identifier: Identifier) -> str:
    kind = {str: "s", UUID: "g", bytes: "b"}.get(type(identifier), "i")
    text = base64.b64encode(identifier).decode() if isinstance(identifier, bytes) else identifier
    return f"nsu={re.sub('[%;]', lambda reserved: quote(reserved[0]), uri)};{kind}={text}"


class Node(Location):
    type: RawType = RawType.FLOAT64
    source_time: bool | None = None
    """Whether an old source time makes it stale. Left out, it does for a measurement."""
    unit: str = ""
    """The point's own, which tells a measurement kept in a whole number from a state."""

    @field_validator("address")
    @classmethod
    def _check_address(cls, address: str) -> str:
        parse_address(address)
        return address

    @cached_property
    def id(self) -> tuple[str, Identifier]:
        return parse_address(self.address)

    @property
    def writable(self) -> bool:
        return True

    def as_sensor(self) -> Self:
        return self.model_copy(update={"source_time": True}) if self.source_time is None and self.unit else self

    @property
    def cells(self) -> tuple[Hashable]:
        return (address_of(*self.id),)


def opcua_endpoint(url: str) -> tuple[str, int, str]:
    """Host, port and path."""
    if "@" in url:
        raise Mistake("must not hold a user or a password. Give them as username and password.")
    try:
        parts = urlsplit(url)
        if parts.scheme == "opc.tcp" and parts.hostname and parts.port:
            return parts.hostname, parts.port, parts.path.rstrip("/")
    except ValueError:
        pass
    raise Mistake(f'{url!r} is not a server address. Write it as "opc.tcp://HOST:PORT", and any path after that.')


class OpcUaConnection(Connection):
    security: Literal["SignAndEncrypt", "none"] = "SignAndEncrypt"
    security_policy: Literal["Basic256Sha256", "Aes128Sha256RsaOaep", "Aes256Sha256RsaPss"] = "Basic256Sha256"
    server_certificate: File | None = None
    certificate: File | None = None
    private_key: File | None = None
    username: str | None = None
    password: Secret | None = None

    schemes = ("opc.tcp",)
    location = Node

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        opcua_endpoint(url)
        return url

    @model_validator(mode="after")
    def _is_secure_or_says_not(self) -> Self:
        if self.security == "none":
            for key in ("password", "username", "server_certificate", "certificate", "private_key"):
                if getattr(self, key):
                    raise Mistake('cannot go with security = "none", which protects nothing. Remove either.', key)
        elif not self.server_certificate:
            mend = 'Name a file, such as "server.der", and `coolward certificates` fetches it.'
            raise Mistake(f'is missing. {mend} Or write security = "none".', "server_certificate")
        if bool(self.username) != bool(self.password):
            raise Mistake("is missing. Give both username and password.", "password" if self.username else "username")
        return self

    @property
    def own_files(self) -> tuple[Path, Path]:
        """Our certificate and its private key, on a secure connection."""
        assert self.server_certificate
        certificate = self.certificate or self.server_certificate.parent / "coolward.der"
        return certificate, self.private_key or certificate.parent / f"{certificate.stem}.key"

    @property
    def identity(self) -> Hashable:
        return opcua_endpoint(self.url)
