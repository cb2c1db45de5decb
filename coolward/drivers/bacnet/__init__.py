"""BACnet/IP. bacpypes3 encodes and decodes each layer; what a reply means is checked here."""

from coolward.drivers.bacnet.discovery import discover
from coolward.drivers.bacnet.link import open_link

__all__ = ["discover", "open_link"]
