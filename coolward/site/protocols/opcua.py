"""OpcUa in a site file."""

from coolward.site.wire import Connection, Location


class Node(Location):
    pass


class OpcUaConnection(Connection):
    schemes = ("opc.tcp",)
    location = Node
