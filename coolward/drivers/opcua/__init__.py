"""OPC UA. asyncua carries and secures the messages; when to connect, and what a reply means, are decided here."""

from coolward.drivers.opcua.discovery import discover
from coolward.drivers.opcua.link import open_link

__all__ = ["discover", "open_link"]
