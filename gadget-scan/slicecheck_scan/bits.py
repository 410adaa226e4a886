"""Fields of machine words."""


def sign_extend(value: int, bits: int) -> int:
    """The low bits of a value, read as a signed number."""
    sign = 1 << bits - 1
    return (value & 2 * sign - 1 ^ sign) - sign
