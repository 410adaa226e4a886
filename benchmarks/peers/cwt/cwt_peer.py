"""The `cwt` library: decoding, both signatures and the bindings. _peers.py gives the protocol."""

import json
import sys
import time
from hashlib import sha256
from pathlib import Path
from typing import Any

import cbor2
from cwt import COSE, COSEKey, CWTError  # type: ignore[import-not-found]

CONTEXT = COSE.new(verify_kid=False)


def key_at(point: bytes) -> Any:
    size = len(point) // 2
    curve, algorithm = (1, -7) if size == 32 else (2, -35)
    return COSEKey.new({1: 2, 3: algorithm, -1: curve, -2: point[1 : 1 + size], -3: point[1 + size :]})


def accepts(token: bytes, anchors: dict[bytes, Any]) -> bool:
    parts = cbor2.loads(token).value
    is_cca = 44234 in parts
    root, leaf = (cbor2.loads(parts[key]) for key in ((44234, 44241) if is_cca else (-70000, -70001)))
    platform, guest = cbor2.loads(root.value[2]), cbor2.loads(leaf.value[2])
    if is_cca:
        point = guest[44237]
        bindings = [(platform[10], point)]
    else:
        point = platform[-70014]
        bindings = [(guest[-70020], parts[-70000]), (guest[-70026][2], parts[-70002])]
    try:
        CONTEXT.decode(root, anchors[platform[256]])
        CONTEXT.decode(leaf, key_at(point))
    except CWTError:
        return False
    return all(digest == sha256(data).digest() for digest, data in bindings)


def main() -> None:
    for line in sys.stdin:
        batch = Path(line.rstrip("\n"))
        anchors = {
            bytes.fromhex(anchor["instance-id"]): key_at(bytes.fromhex(anchor["point"]))
            for anchor in json.loads((batch / "anchors.json").read_text())
        }
        tokens = list(map(bytes.fromhex, (batch / "tokens.hex").read_text().split()))
        start = time.process_time()
        accepted = sum(accepts(token, anchors) for token in tokens)
        print(accepted, time.process_time() - start, flush=True)


if __name__ == "__main__":
    main()
