"""The record of what was read and decided."""
