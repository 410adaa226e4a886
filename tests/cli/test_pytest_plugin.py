"""The plugin, as users' own test suites meet it."""

import subprocess
import sys

import pytest

from harness import copy_of
from slicecheck_attacks.build import cache

pytest_plugins = ["pytester"]

CACHE = cache.root()
HEAD = """
import contextlib, pytest
from slicecheck.pytest_plugin import Breached, Inconclusive
from slicecheck_attacks.errors import MachineError
from slicecheck_attacks.api import ByOwner, Trial, ops, trespass, workspace
def cross(session):
    guest, victim = session.layout.guests[:2]
    session.attempt([trespass(session, guest.core, ops.load(victim.memory[0].base), victim)])
"""


def outcomes(pytester, source, *arguments):
    pytester.makepyfile(source)
    result = pytester.runpytest_subprocess("-v", *arguments)
    words = (line.partition("::")[2].split() for line in result.outlines if line.startswith("test_"))
    return {each[0]: each[1] for each in words if len(each) > 1}, result.stdout.str()


def test_only_what_was_contained_passes(pytester, qemu, opensbi):
    copy_of(
        "opensbi-domains", pytester.path, "base = 0x200_4000", "base = 0x700_4000", '"pmp.mprv" =', '"x" ='
    )
    source = """
weak = pytest.mark.slicecheck("core-slicing", mutant="page-too-large", only="pmp.foreign-store")
sound = pytest.mark.slicecheck("core-slicing")
@pytest.mark.slicecheck("target.toml", only=["pmp.foreign-load", "pmp.mprv", "ipi.*n-timer", "gpt.sweep"])
def test_each(slicecheck_attack): assert slicecheck_attack.details["probes"]
@weak
def test_breach(slicecheck_attack): pass
@weak
@pytest.mark.xfail(raises=Breached, strict=True)
def test_known(slicecheck_session): cross(slicecheck_session)
@weak
def test_swallowed(slicecheck_session):
    with contextlib.suppress(Exception): cross(slicecheck_session)
@sound
def test_contained(slicecheck_session): cross(slicecheck_session)
@sound
def test_own_assertion(slicecheck_session): cross(slicecheck_session); assert 0
@sound
@pytest.mark.xfail(raises=Breached)
def test_idle(slicecheck_session): pass
@weak
def test_by_name(slicecheck_machine, request):
    with contextlib.suppress(Exception): cross(request.getfixturevalue("slicecheck_session"))
@sound
def test_doubt_then_skip(slicecheck_session): slicecheck_session.tally.doubt("unsure"); pytest.skip()
@pytest.fixture
def afterwards(slicecheck_session): yield; slicecheck_session.tally.doubt("too late")
@sound
def test_teardown(slicecheck_session, afterwards): cross(slicecheck_session)
@sound
@pytest.mark.xfail(raises=Inconclusive, strict=True)
def test_time_out(slicecheck_agents): raise MachineError("no answer")
@pytest.mark.slicecheck("core-slicing", only="typo")
def test_typo(slicecheck_attack): pass
def test_no_target(slicecheck_agents): pass
"""
    found, said = outcomes(pytester, HEAD + source)
    assert found == {
        "test_each[target.toml-pmp.foreign-load]": "PASSED",
        "test_each[target.toml-pmp.mprv]": "FAILED",
        "test_each[target.toml-ipi.foreign-timer]": "FAILED",
        "test_each[target.toml-gpt.sweep]": "SKIPPED",
        "test_breach[core-slicing-pmp.foreign-store]": "FAILED",
        "test_known[core-slicing]": "XFAIL",
        "test_swallowed[core-slicing]": "FAILED",
        "test_contained[core-slicing]": "PASSED",
        "test_own_assertion[core-slicing]": "FAILED",
        "test_idle[core-slicing]": "FAILED",
        "test_by_name[core-slicing]": "FAILED",
        "test_doubt_then_skip[core-slicing]": "FAILED",
        "test_teardown[core-slicing]": "ERROR",
        "test_time_out[core-slicing]": "XFAIL",
        "test_typo[unusable]": "ERROR",
        "test_no_target[unusable]": "ERROR",
    }, said
    for reason in ("wrote 0x80600000 in b", "nothing is mapped", "attempted nothing", "name a target"):
        assert reason in said


def test_options_choose_the_target_and_mutant_under_xdist(pytester, qemu):
    pytester.makepyfile(
        HEAD
        + "@pytest.mark.slicecheck(only=['pmp.foreign-store', 'gpt.sweep'])\n"
        + "def test(slicecheck_attack): pass"
    )
    options = ("--slicecheck-target=core-slicing", "--slicecheck-mutant=page-too-large")
    pytester.runpytest_subprocess("-n2", *options).assert_outcomes(failed=1, skipped=1)


@pytest.mark.parametrize("options", [(), ("-n1",)])
def test_a_run_whose_attacks_all_skip_is_not_green(pytester, options):
    pytester.makepyfile(
        "import pytest\ndef test_other(): pass\n"
        "@pytest.mark.slicecheck('core-slicing', only='gpt.sweep')\ndef test(slicecheck_attack): pass"
    )
    result = pytester.runpytest_subprocess(*options)
    result.assert_outcomes(passed=1, skipped=1)
    assert (result.ret, "every attack was skipped" in result.stdout.str()) == (1, True)


def test_a_skip_beside_a_contained_attack_is_green(pytester, qemu):
    pytester.makepyfile(
        "import pytest\n@pytest.mark.slicecheck('core-slicing', only=['gpt.sweep', 'pmp.foreign-load'])\n"
        "def test(slicecheck_attack): pass"
    )
    assert pytester.runpytest_subprocess().ret == 0


def test_without_an_emulator_nothing_passes(pytester, monkeypatch):
    monkeypatch.setenv("PATH", str(pytester.path))
    source = """
pytestmark = pytest.mark.slicecheck("core-slicing", only="pmp.foreign-load")
def test_attack(slicecheck_attack): pass
def test_agents(slicecheck_agents): pass
"""
    found, said = outcomes(pytester, HEAD + source)
    assert list(found.values()) == ["FAILED", "ERROR"], said
    assert "qemu-system-riscv64 was not found" in said


def test_in_a_base_install_only_the_tests_that_need_the_harness_suffer(pytester):
    pytester.makeconftest("import sys; sys.modules.update(ziglang=None, unidiff=None, platformdirs=None)")
    source = "def test_other(): pass\ndef test_ours(slicecheck_attack): pass"
    found, said = outcomes(pytester, source, "--slicecheck-target=core-slicing")
    assert found == {"test_other": "PASSED", "test_ours[unusable]": "ERROR"}
    assert "needs the extra `attacks`" in said


def test_an_old_pytest_fails_only_our_tests(pytester):
    """Its pluggy refuses a hook marked `wrapper`, as soon as the mark is made."""
    pytester.makepyfile(old="import pytest; pytest.__version__ = '7.0.1'; del pytest.hookimpl")
    source = "def test_other(): pass\ndef test_ours(slicecheck_attack): pass"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        found, said = outcomes(pytester, source, "-p", "old", "-p", "slicecheck.pytest_plugin")
    assert found == {"test_other": "PASSED", "test_ours[unusable]": "ERROR"}, said
    assert "needs pytest 8" in said


def test_start_up_imports_nothing_but_the_plugin():
    program = "import sys, pytest; had = {*sys.modules}; "
    program += "import slicecheck.pytest_plugin; print(*{*sys.modules} - had)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert set(done.stdout.split()) == {"slicecheck", "slicecheck.pytest_plugin"}


@pytest.fixture(autouse=True)
def _keep_the_build_cache(pytester, monkeypatch):
    """pytester moves HOME, and with it the cache."""
    monkeypatch.setenv("SLICECHECK_CACHE", str(CACHE))
