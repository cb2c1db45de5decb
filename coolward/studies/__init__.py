"""The controller run against something other than the real plant."""
