"""Puts what the analysis found into words."""
