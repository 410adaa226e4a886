"""Builds firmware, mutants and the agent, once each."""
