"""Simulated plants, with physics of their own."""
