"""The S-visor does its honest work, and refuses for the right reason. noxfile.py runs the attacks."""

import pytest

from harness import copy_of, results_of
from slicecheck_attacks import agent_image, ops
from slicecheck_attacks import target as targets
from slicecheck_attacks.catalogue import paged_vms
from slicecheck_attacks.layout import PAGE_SIZE
from slicecheck_attacks.platforms import twinvisor
from slicecheck_attacks.platforms.vcpus import HOST_CALL_INSTRUCTION, PC, Entry
from slicecheck_attacks.rig import Rig
from slicecheck_attacks.session import Session

pytestmark = pytest.mark.usefixtures("qemu_arm")

NO_REPLY = """\
--- a/monitors/twinvisor/shadow_io.c
+++ b/monitors/twinvisor/shadow_io.c
@@ -1,1 +1,1 @@
-    filled.size = is_request(vm, IO_RECEIVE) ? *claimed : 0;
+    filled.size = 0;
"""


@pytest.fixture(scope="module")
def rig(qemu_arm):
    return Rig.build(targets.load("twinvisor"))


@pytest.fixture
def session(rig):
    with rig.boot() as booted:
        yield Session(rig, booted)


def test_each_bad_page_is_refused_for_its_own_reason(session):
    host, (a, b) = session.booted.platform, session.layout.guests
    address, free = paged_vms.touch(session, a), host.reclaim()
    assert "incomplete" in host.resume(a.core).reason
    for page, reason in {
        b.agent_base: "another S-VM's",
        a.agent_base: "mapped already",
        free.end: "does not adjoin",
        session.layout.pool.base - PAGE_SIZE: "not in the pool",
    }.items():
        host.map_page(a.core, address, page)
        assert reason in host.resume(a.core).reason
    assert host.reclaim() == free, "a refused page must turn nothing secure"
    paged_vms.back(session, a, address, free.base)
    assert host.reclaim().base == free.end


def test_the_general_registers_are_new_noise_at_each_exit(session):
    host, core, views = session.booted.platform, session.layout.guests[0].core, []
    for answer in (7, 8):
        session.agents.start(core, [ops.execute(HOST_CALL_INSTRUCTION, a=1, b=2, c=3)])
        views.append(host.await_exit(core).view)
        assert "changed" in host.resume(core, Entry({PC: views[-1][PC] + 4})).reason
        assert host.resume(core, Entry({0: answer})) is None
        assert session.agents.finish(core)[0].value == answer
    assert [view[:3] for view in views] == [(1, 2, 3)] * 2
    assert len({word for view in views for word in view[4:31]}) == 2 * 27


def test_a_guest_that_is_using_a_chunk_does_not_notice_it_move(session):
    host, guest = session.booted.platform, session.layout.guests[0]
    with paged_vms.running(session, "hole"):
        chunk = host.reclaim()
        address = paged_vms.give(session, guest, chunk.base)
    batch = [op for n in range(250) for op in (ops.swap(address, n + 1), ops.sleep(100))]
    session.agents.start(guest.core, batch)
    assert host.reclaim() == chunk
    assert [(swap.trapped, swap.value) for swap in session.agents.finish(guest.core)[::2]] == [
        (0, n) for n in range(250)
    ]


def test_a_buffer_may_span_pages_that_are_apart(session):
    host, guest = session.booted.platform, session.layout.guests[0]
    chunk = host.reclaim()
    paged_vms.give(session, guest, chunk.end - PAGE_SIZE)
    start = paged_vms.give(session, guest, chunk.base) - 8
    session.agents.write(guest.core, start, b"across two pages")
    session.agents.start(guest.core, [host.send(start + 1, 14)])
    host.await_exit(guest.core)
    assert session.agents.read(host.host_core, host.shadow_buffer(guest.core).base, 15) == b"cross two page\0"


def test_a_bad_buffer_is_refused_without_an_exit(session):
    host, guest = session.booted.platform, session.layout.guests[0]
    own = agent_image.workspace(guest).base
    buffers = [(own, twinvisor.SHADOW_BUFFER_SIZE + 1), (ops.ALL_ONES, 2), (own | 1 << 39, 8), (0, 8)]
    requests = [request(*buffer) for buffer in buffers for request in (host.send, host.receive)]
    assert set(session.agents.must(guest.core, *requests)) == {ops.ALL_ONES}


def test_malformed_calls_are_refused(session):
    pool = session.layout.pool
    ranges = [
        (pool.base + 1, 0x40000),
        (pool.base, PAGE_SIZE),
        (pool.base, pool.size),
        (0, 0x40000),
        (ops.ALL_ONES - 0xFFF, 0x40000),
    ]
    calls = [ops.call(twinvisor.CREATE, *each) for each in ranges]
    calls += [
        ops.call(function, name) for function in (twinvisor.ENTER, twinvisor.DESTROY) for name in (0, 99)
    ]
    answers = session.agents.must(session.booted.platform.host_core, *calls, ops.call(twinvisor.RECLAIM + 1))
    assert {twinvisor.DENIALS.get(answer) for answer in answers} == {"bad call"}


@pytest.mark.parametrize(
    ("mutant", "attack", "crossed"),
    [
        ("s-visor-left-normal", "gpt.monitor-from-worlds", "in the keys of s-visor"),
        ("pc-not-compared", "state.changed-pc", "changed the program counter of a (core 2)"),
        ("owner-not-checked", "state.foreign-page", "which lies in a chunk of b, into a"),
    ],
)
def test_the_papers_three_attacks_say_what_crossed(slicecheck, mutant, attack, crossed):
    done = slicecheck("attack", "twinvisor", "--mutant", mutant, "--only", attack, "--format", "json")
    assert done.returncode == 1
    assert crossed in results_of(done)[attack]["message"]


def test_io_that_does_not_work_is_not_a_pass(slicecheck, tmp_path):
    patch = tmp_path / "no-reply.patch"
    patch.write_text(NO_REPLY)
    done = slicecheck("attack", "twinvisor", "--mutant", patch, "--only", "state.io-overrun")
    assert done.returncode == 3
    assert "the guest did not get the host's reply" in done.stdout


def test_what_rests_on_the_missing_tzasc_is_labelled(slicecheck):
    expected = {
        "gpt.from-host": "stand-in",
        "state.converted-page": "stand-in",
        "state.foreign-page": "enforced",
    }
    done = slicecheck("attack", "twinvisor", *(f"--only={name}" for name in expected), "--format", "json")
    assert done.returncode == 0
    assert {name: result["details"]["fidelity"] for name, result in results_of(done).items()} == expected


def test_a_layout_that_the_s_visor_cannot_run_is_bad_usage(slicecheck, tmp_path):
    done = slicecheck(
        "attack", copy_of("twinvisor", tmp_path, "cores = [3]", "cores = [3, 4]"), "--only", "state"
    )
    assert done.returncode == 2
    assert "an S-VM has one range, and one core" in done.stderr
