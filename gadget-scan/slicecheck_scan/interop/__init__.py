"""Other tools: Ghidra's control flow goes into a scan, and Kasper's findings join its results."""
