import tomllib

import pytest

from slicecheck_sdk.literals import from_hex, toml_literal


@pytest.mark.parametrize("text", ["ab01", "0xAB01", " 0XAB01\r\n", "ab 01"])
def test_hex_as_people_type_it(text):
    assert from_hex(text) == b"\xab\x01"


@pytest.mark.parametrize("value", [True, 7, "", 'a"\\b', "é\n\x1b[2J\x7f\u202e\U000e0001"])
def test_toml_reads_back_what_was_written(value):
    literal = toml_literal(value)
    assert literal.isprintable()
    assert tomllib.loads(f"key = {literal}") == {"key": value}
