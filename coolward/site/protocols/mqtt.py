"""Mqtt in a site file."""

from coolward.site.wire import Connection, Location


class Topic(Location):
    pass


class MqttConnection(Connection):
    schemes = ("mqtt", "mqtts")
    location = Topic
