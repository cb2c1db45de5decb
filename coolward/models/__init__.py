"""Thermal models of a site."""
