"""Bacnet in a site file."""

from coolward.site.wire import Connection, Location


class BacnetObject(Location):
    pass


class BacnetConnection(Connection):
    schemes = ("bacnet",)
    location = BacnetObject
