"""Policies: untrusted sources of proposals."""
