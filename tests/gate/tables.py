"""Pieces of gate files."""

import json

VERIFY = '[[verify]]\nevidence = ["*.cbor"]\npolicy = "policy.toml"\nnonce_file = "nonce.hex"\n'


def table(kind, **keys):
    return f"[[{kind}]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def waiver(**changes):
    keys = {"subject": "board", "id": "pmp.a", "failures": ["a read b"], "reason": "known"}
    keys |= {"expires": "2999-01-01"} | changes
    return table("waiver", **{key: value for key, value in keys.items() if value is not None})
