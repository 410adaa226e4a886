"""Turns machine code into graphs of blocks and of values."""
