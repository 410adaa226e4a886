"""A guest asks the firmware to do what it may not do itself."""
