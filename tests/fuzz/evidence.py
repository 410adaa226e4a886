"""Evidence from a forger who has no trusted key, and from a trusted machine that claims anything at all."""

import base64
import copy
from collections.abc import Mapping

import cbor2

from fuzz.engine import Fuzzer, require
from fuzz.mutate import in_bytes, in_cbor, in_lines, in_value
from fuzz.signers import FixedSigner, attesters
from slicecheck_verifier import appraise, testing
from slicecheck_verifier.conformance import nonconformities
from slicecheck_verifier.display import outline, plain_claims
from slicecheck_verifier.formats import cca, read_evidence
from slicecheck_verifier.formats import slice_token as st
from slicecheck_verifier.keys import P384
from slicecheck_verifier.policy.draft import draft_policy

WORD = b"a-fresh-nonce"
PINNED_IN_SLICE = [st.FIRMWARE, st.INSTANCE_ID, st.ATTESTATION_KEY], [st.CHALLENGE, st.REGISTERS]
PINNED_IN_REALM = [cca.INSTANCE_ID, cca.IMPLEMENTATION_ID], [cca.CHALLENGE, cca.RIM, cca.REMS, cca.REALM_KEY]


def _outcome(appraisal):
    return "accepted" if appraisal.passed else "by a rule" if appraisal.claims else appraisal.reasons[0].rule


def _signed_content(token):
    """Each part's header and payload, as plain cbor2 reads them. The device tree is taken whole."""
    content = {}
    for key, part in cbor2.loads(token).value.items():
        part = part if isinstance(part, bytes) else part[1]
        content[key] = part if key == st.TREE_PART else tuple(cbor2.loads(part).value[0:3:2])
    return content


def forged():
    """Whatever passes must say exactly what the trusted machine signed, for this nonce."""
    machines, device = attesters(), FixedSigner(99, P384)
    tokens, log = [machine.token() for machine in machines], testing.prototype_log(device, WORD)
    policies = [*(machine.policy() for machine in machines), draft_policy(log, device.public)]
    genuine = [read_evidence(token).claims for token in (*tokens, log)]
    for machine in machines:
        machine.guest[st.CHALLENGE] = bytes(64)
    stale_and_foreign = [[each.token() for each in group] for group in (machines, attesters(first_key=50))]

    def mutate(data, rng):
        if data[1:2] != b"\xd9" and rng.random() < 0.7:
            # Text survives many changes, and would crowd out the rest.
            data = rng.choice(seeds[: len(tokens)])
        index, token = data[0] % len(policies), data[1:]
        if not token.startswith(b"\xd9"):
            return data[:1] + in_lines(token, rng)
        if index < len(tokens) and rng.random() < 0.04:
            ours, theirs = cbor2.loads(tokens[index]), cbor2.loads(rng.choice(stale_and_foreign)[index]).value
            parts = {key: rng.choice([part, theirs[key]]) for key, part in ours.value.items()}
            return data[:1] + cbor2.dumps(cbor2.CBORTag(ours.tag, parts))
        return data[:1] + rng.choice((in_cbor, in_cbor, in_bytes))(token, rng)

    def check(data):
        index, token = int.from_bytes(data[:1]) % len(policies), data[1:]
        nonce = testing.NONCE if index < len(tokens) else WORD
        appraisal = appraise.appraise(token, policies[index], nonce=nonce)
        if appraisal.passed:
            require(appraisal.claims == genuine[index], "claims that the machine never made")
            if token.startswith(b"\xd9"):
                require(_signed_content(token) == _signed_content(tokens[index]), "bytes that nobody signed")
        return _outcome(appraisal)

    seeds = [bytes([index]) + token for index, token in enumerate([*tokens, log])]
    spelled = [b"\0" + base64.encodebytes(tokens[0]), b"\1" + tokens[1].hex().encode()]
    return Fuzzer([*seeds[:2] * 4, *seeds[2:], *spelled], mutate, check)


def _pmp_allows(state, address):
    """The rights of machine mode, from the privileged specification: read 1, write 2, execute 4."""
    below = 0
    for config, register in zip(state[st.PMP_CONFIG], state[st.PMP_ADDRESSES], strict=True):
        register %= 1 << 54
        size = 4 * ((register ^ register + 1) + 1)
        spans = [(0, 0), (below, 4 * register), (4 * register, 4 * register + 4)]
        start, end = [*spans, (4 * register & -size, (4 * register & -size) + size)][config >> 3 & 3]
        if start <= address < end:
            return config & 7 if config & 0x80 else 7
        below = 4 * register
    return 7


def _check_confined(guest):
    """Tries both sides of every boundary, which shares nothing with the verifier's sums of spans."""
    owned = guest[st.RESOURCES]
    spans = [*owned[st.MEMORY], *(device[st.WINDOW] for device in owned[st.DEVICES])]
    states = guest[st.FILTERS]
    require(sorted(state[st.CORE] for state in states) == sorted(owned[st.CORES]), "a core without a filter")
    for state in states:
        if state[st.KIND] == "pmp":
            edges = [0, *(4 * at for at in state[st.PMP_ADDRESSES]), *map(sum, spans), *(s[0] for s in spans)]
            near = {edge + step for edge in edges for step in (-1, 0, 4)}
            reached = [at for at in near if 0 <= at < 1 << 56 and _pmp_allows(state, at)]
        else:
            runs = [(base, base + size) for base, size, gpi in state[st.GPT_RUNS] if gpi in (9, 11, 15)]
            reached = [at for start, end in runs for at in (start, end - 1)]
        for at in reached:
            require(any(base <= at < base + size for base, size in spans), "a core that reaches outside")


def _check_claims(machine, genuine):
    is_slice = isinstance(genuine, testing.SliceAttester)
    of_platform, of_guest = PINNED_IN_SLICE if is_slice else PINNED_IN_REALM
    require(all(machine.platform[key] == genuine.platform[key] for key in of_platform), "another platform")
    require(all(machine.guest[key] == genuine.guest[key] for key in of_guest), "another guest")
    if is_slice:
        require(machine.platform[st.DEBUG] >= 2, "a machine in debug")
        require(machine.platform[st.SECURITY_VERSION] >= 1, "an old security version")
        digests = [[image[st.DIGEST] for image in each.guest[st.IMAGES]] for each in (machine, genuine)]
        require(digests[0] == digests[1], "other images")
        _check_confined(machine.guest)
    else:
        require(machine.platform[cca.LIFECYCLE] >> 8 == 0x30, "a machine that is not secured")


def signed():
    """An input is the claims, which are signed here and so reach the rules and the isolation checks."""
    machines = attesters()
    policies = [machine.policy() for machine in machines]

    def mutate(data, rng):
        try:
            parts = list(cbor2.loads(data[1:]))
            at = rng.choice((0, 1, 1, 1, 1, 2))
            parts[at] = in_value(parts[at], rng)
            return data[:1] + cbor2.dumps(parts)
        except (cbor2.CBORError, TypeError, IndexError):
            return rng.choice(seeds)

    def check(data):
        index = int.from_bytes(data[:1]) % len(machines)
        machine = copy.copy(machines[index])
        try:
            machine.platform, machine.guest, machine.tree = cbor2.loads(data[1:])
            token = machine.token() if isinstance(machine.guest, Mapping) else None
        except (cbor2.CBORError, TypeError, ValueError):
            token = None
        if token is None:
            return "not signed"
        appraisal = appraise.appraise(token, policies[index], nonce=testing.NONCE)
        nonconformities(token)
        if appraisal.claims:
            list(outline(plain_claims(appraisal.claims)))
            draft_policy(token, machine.device.public)
        if appraisal.passed:
            _check_claims(machine, machines[index])
        return _outcome(appraisal)

    seeds = [
        bytes([index]) + cbor2.dumps([machine.platform, machine.guest, getattr(machine, "tree", None)])
        for index, machine in enumerate(machines)
    ]
    return Fuzzer([*seeds[:2] * 3, *seeds[2:]], mutate, check)
