"""The CI gate: runs what one file lists, and holds the results to its pins and waivers."""
