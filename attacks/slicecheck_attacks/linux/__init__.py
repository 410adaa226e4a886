"""Debian's Linux as a guest of the reference firmware."""
