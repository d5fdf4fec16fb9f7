"""Certificates for a user's own labelled points."""
