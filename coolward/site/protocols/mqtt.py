"""MQTT in a site file."""

import re
from collections.abc import Hashable
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, field_validator, model_validator

from coolward.site.errors import Mistake
from coolward.site.secrets import File, Secret
from coolward.site.wire import Connection, Location, RawType

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_MOST_BYTES = 65_535


def _check_text(text: str) -> str:
    """A broker hangs up on a client that sends it a control character."""
    if not text or not text.isprintable() or len(text.encode()) > _MOST_BYTES:
        raise Mistake(f"must be 1 to {_MOST_BYTES:,} bytes of printable text. Type it again.")
    return text


def _check_path(path: str) -> str:
    if not all(path.split(".")):
        raise Mistake(f'{path!r} is not a JSON field. Write its name, or a path such as "data.temperature".')
    return path


_Text = Annotated[str, AfterValidator(_check_text)]
_Path = Annotated[str, AfterValidator(_check_path)]


class Topic(Location):
    address: _Text
    type: RawType = RawType.FLOAT64
    field: _Path | None = None
    time_field: _Path | None = None

    @model_validator(mode="after")
    def _names_one_number(self) -> Self:
        if re.search(r"[+#]", self.address):
            raise Mistake("has a wildcard, + or #. Give the full topic of one sensor.", "address")
        if self.time_field and self.field in (None, self.time_field):
            raise Mistake("needs a different `field` beside it, which names the value. Add that.", "time_field")
        return self


def mqtt_endpoint(url: str) -> tuple[str, int]:
    """Host and port. The message never repeats the URL, which may hold a password."""
    try:
        parts = urlsplit(url)
        extra = "@" in url or parts.path.strip("/") or parts.query or parts.fragment
        if (
            parts.scheme in _PORTS
            and parts.hostname
            and parts.hostname.encode("idna")
            and parts.port != 0
            and not extra
        ):
            return parts.hostname, parts.port or _PORTS[parts.scheme]
    except ValueError:
        pass
    raise Mistake('must be "mqtt://HOST:PORT" or "mqtts://HOST:PORT", with no topic, user name or password in it.')


class MqttConnection(Connection):
    username: _Text | None = None
    password: Secret | None = None
    ca_file: File | None = None
    certificate: File | None = None
    private_key: File | None = None

    schemes = tuple(_PORTS)
    location = Topic

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        mqtt_endpoint(url)
        return url

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.password and not self.username:
            raise Mistake("is missing, and a password needs one. Add it.", "username")
        if self.private_key and not self.certificate:
            raise Mistake("is missing, and a private_key needs one. Add it.", "certificate")
        if (self.ca_file or self.certificate) and not self.tls:
            raise Mistake("is not encrypted, so no certificate would be used. Start it with mqtts://.", "url")
        return self

    @property
    def tls(self) -> bool:
        return urlsplit(self.url).scheme == "mqtts"

    @property
    def identity(self) -> Hashable:
        return mqtt_endpoint(self.url)
