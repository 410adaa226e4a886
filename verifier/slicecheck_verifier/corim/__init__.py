"""CoRIM: trust anchors and reference values that somebody else publishes."""
