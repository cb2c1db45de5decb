"""Supervisory cooling control for data centres."""
