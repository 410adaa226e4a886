"""The slicecheck command line."""
