"""What a policy's `[[corims]]` table adds to it."""

from collections import Counter

from msgspec.structs import replace

from slicecheck_verifier.corim.envelope import open_corim
from slicecheck_verifier.corim.triples import Entry, entries_in
from slicecheck_verifier.errors import MalformedError, VerifierError
from slicecheck_verifier.policy.model import CorimSource, Revoked, Section


def provided_by(source: CorimSource, data: bytes, revoked: Revoked) -> list[tuple[Section, Entry]]:
    """Each entry carries the CoRIM's period, and is named SOURCE/NAME. Raises VerifierError."""
    if source.signer in revoked.keys:
        raise VerifierError("the CoRIM's signer is in `revoked.keys`")
    try:
        comids, (start, end) = open_corim(data, source.signer)
        found = [pair for triples in comids for pair in entries_in(triples)]
    except MalformedError as error:
        raise VerifierError(str(error)) from error
    seen: Counter[tuple[Section, str]] = Counter()
    provided: list[tuple[Section, Entry]] = []
    for section, entry in found:
        if section in source.provides:
            seen[section, entry.name] += 1
            count = seen[section, entry.name]
            name = f"{source.name}/{entry.name}" + (f"#{count}" if count > 1 else "")
            granted = {"secrets": source.secrets} if section == "workloads" else {}
            provided.append((section, replace(entry, name=name, not_before=start, not_after=end, **granted)))
    if not provided:
        holds = " and ".join(dict.fromkeys(section for section, _ in found)) or "none"
        raise VerifierError(
            f"`provides` asks for {' or '.join(source.provides)}, and the CoRIM holds {holds}"
        )
    return provided
