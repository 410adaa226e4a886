"""Finds bounds checks, and the accesses that speculation past them can reach."""
