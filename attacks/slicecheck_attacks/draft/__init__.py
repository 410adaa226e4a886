"""Drafts a target file from a device tree with OpenSBI domains."""
