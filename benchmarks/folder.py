"""A folder of 100,000 distinct tokens: time, cores kept busy, and the peak memory of all processes."""

import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from _timing import SLICECHECK
from joserfc.jwk import ECKey

from slicecheck_verifier.formats import slice_token as st
from slicecheck_verifier.policy.files import policy_text
from slicecheck_verifier.testing import SliceAttester, slice_resources
from slicecheck_verifier.workers import spread, usable_cores

TOKENS = 100_000
PLACES = 4
GOAL_MB = 300


def fill(root: Path, count: int) -> None:
    """One boot in which every token is another slice, which is the most work for the overlap rule."""
    first = SliceAttester(slice_resources((1,)))
    (root / "policy.toml").write_text(policy_text(first.policy()))
    (root / "tokens").mkdir()
    platform = first.device.sign1
    signed: dict[bytes, bytes] = {}
    # A machine signs its platform part once for each boot.
    first.device.sign1 = lambda payload: signed.get(payload) or signed.setdefault(payload, platform(payload))
    first.token()
    places = [
        SliceAttester(slice_resources((1 + place,), 0x8100_0000 + (place << 24)), device=first.device)
        for place in range(PLACES)
    ]

    def write(index: int) -> None:
        attester, live = places[index % PLACES], list(range(max(index - PLACES + 1, 0), index + 1))
        attester.platform, attester.attestation = first.platform, first.attestation
        attester.guest |= {st.ID: index, st.LIVE: live, st.LIVE_AT_CREATION: live}
        attester.guest[st.CHALLENGE] = index.to_bytes(64)
        (root / f"tokens/{index:06}.cbor").write_bytes(attester.token())

    list(spread(write, range(count)))


def resident_mb(pid: int) -> float:
    """Of a process and its children. A page that they share counts once (Linux's Pss)."""
    total = 0.0
    with suppress(OSError, IndexError):
        total += (
            int(Path(f"/proc/{pid}/smaps_rollup").read_text().partition("Pss:")[2].split()[0]) * 1024 / 1e6
        )
        total += sum(map(resident_mb, map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())))
    return total


def measure(root: Path, count: int, name: str, options: list[str], code: int) -> None:
    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    command = [SLICECHECK, "verify", "tokens", "--policy=policy.toml", *options]
    start, cpu_before, peak = time.perf_counter(), cpu(), 0.0
    with (root / "progress").open("w") as progress:
        run = subprocess.Popen(command, cwd=root, stdout=subprocess.DEVNULL, stderr=progress)
        while run.poll() is None:
            peak = max(peak, resident_mb(run.pid))
            time.sleep(0.1)
    seconds, lines = time.perf_counter() - start, (root / "progress").read_text().splitlines()
    if run.returncode != code:
        sys.exit(f"verify exited with {run.returncode}: {lines[-1:]}")
    print(
        f"{name}: {count} tokens in {seconds:.1f} s, {(cpu() - cpu_before) / seconds:.2f} of "
        f"{usable_cores()} cores busy, {len(lines)} progress lines, {peak:.0f} MB (goal {GOAL_MB})",
        flush=True,
    )


def main() -> None:
    count = int(sys.argv[1]) if sys.argv[1:] else TOKENS
    with tempfile.TemporaryDirectory() as scratch:
        fill(Path(scratch), count)
        measure(Path(scratch), count, "all pass, JSON", ["--no-freshness", "--format=json"], 0)
        Path(scratch, "key.pem").write_bytes(ECKey.generate_key().as_pem(private=True))
        signed = ["--nonce", "ab" * 32, "--ear=results.jwt", "--ear-key=key.pem"]
        measure(Path(scratch), count, "all rejected, text and EAR", signed, 1)


if __name__ == "__main__":
    main()
