"""The first version of a site file: a shipped one, or a draft from a point list or a device's own list."""
