"""Convex sets, as frozen pytrees."""

from .ball import Ball

__all__ = ["Ball"]
