class ScanError(Exception):
    """A file, entry or manifest that the user supplied is wrong. A gadget is a result, never one of these."""
