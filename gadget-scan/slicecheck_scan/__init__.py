"""The gadget scanner: finds bounds checks that speculation can bypass, in ELF files of three ISAs."""
