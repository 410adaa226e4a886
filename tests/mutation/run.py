"""Mutation testing of the code that decides a pass: `./run mutation [--accept] [MODULE]...`.

It fails if a mutant survives that survivors.txt does not list; --accept rewrites that list.
mutmut's own runner starts pytest anew for each mutant, which costs more than the tests. This one
collects once, and forks to run the in-process tests that reach the mutant's line.
"""

import argparse
import gc
import os
import pickle
import re
import resource
import signal
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

import coverage
import hypothesis
import pytest
from _pytest.runner import runtestprotocol
from mutating import mutants_of

VERIFIER = (
    "rules rules.findings rules.platform rules.prototype rules.validity rules.workload policy.index "
    "isolation.binding isolation.confinement isolation.gpt isolation.overlap isolation.pmp "
    "isolation.resources isolation.spans isolation.tree appraise batch chain keys "
    "formats formats.cbor formats.cca formats.cose formats.platform_cache "
    "formats.prototype formats.slice_token"
)
MODULES = ["slicecheck_attacks.verdict", *(f"slicecheck_verifier.{name}" for name in VERIFIER.split())]
TESTS = ["tests/verifier", "tests/attacks/test_verdict.py"]
# They pass through the trust core on the way to something else.
TESTS += [f"--ignore=tests/verifier/test_{name}.py" for name in ("conformance", "ear", "rim", "workers")]
UNUSED_PLUGINS = "cacheprovider faulthandler junitxml logging threadexception unraisableexception"
# These try thousands of inputs each, and every survivor would pay for them all.
SWEEPS = re.compile("changed_byte|a_pile_of|no_property_can|no_byte_is|or_in_length|a_damaged_key")
SURVIVORS = Path(__file__).with_name("survivors.txt")
SECONDS_PER_TEST, MEMORY = 3, 4 << 30


def in_a_fork(job, *arguments):
    """What the job returns, or None if it ran out of time or crashed."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(writer, pickle.dumps(job(*arguments)))
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return pickle.loads(answer) if answer else None


def stay_in_process(event, _arguments):
    """Another process would be slow, and would not have the mutant."""
    if event in ("subprocess.Popen", "os.fork"):
        pytest.skip()


class Runner:
    def __init__(self, modules):
        self.mutants = [mutant for module in modules for mutant in mutants_of(module)]
        self.survivors, self.failed = [], False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item, call):
        """Spares the work of describing a failure."""
        if call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception):
            self.failed = True
            return pytest.TestReport(item.nodeid, item.location, {}, "failed", None, call.when)
        return None

    def first_failure(self, order, before=lambda _test: None):
        sys.addaudithook(stay_in_process)
        for position, test in enumerate(order, 1):
            before(test)
            following = self.items[order[position]] if position < len(order) else None
            runtestprotocol(self.items[test], log=False, nextitem=following)
            if self.failed:
                return test
        return -1

    def survey(self):
        """The first test that fails as it is, the time of each, and the tests that reach each line."""
        files, started = {mutant.module.__file__ for mutant in self.mutants}, []
        tracer = coverage.Coverage(data_file=None, include=files, config_file=False)

        def before(test):
            tracer.switch_context(str(test))
            started.append(time.process_time())

        with tracer.collect():
            failure = self.first_failure(range(len(self.items)), before)
        seconds = [b - a for a, b in zip(started, [*started[1:], time.process_time()], strict=True)]
        return failure, seconds, {file: dict(tracer.get_data().contexts_by_lineno(file)) for file in files}

    def attempt(self, mutant, order, mutated=True):
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
        mutant.apply(mutated)
        # Processor time, so that a busy machine kills no mutant.
        return self.first_failure(
            order,
            lambda test: signal.setitimer(signal.ITIMER_PROF, SECONDS_PER_TEST + 3 * self.seconds[test]),
        )

    def covering(self, mutant):
        reached = self.reached[mutant.module.__file__]
        whole = range(mutant.function.lineno, mutant.function.end_lineno + 1)
        # A default value, or a line of constants, has no trace of its own.
        found = [
            {int(t) for line in lines for t in reached.get(line, ()) if t} for lines in (mutant.lines, whole)
        ]
        return found[0] or found[1]

    def pytest_runtestloop(self, session):
        if session.testsfailed:
            return None  # pytest reports what it could not collect.
        self.items = [
            item
            for item in session.items
            if "slicecheck" not in item.fixturenames and not SWEEPS.search(item.name)
        ]
        gc.disable()  # Or each fork would copy every page.
        failure, self.seconds, self.reached = in_a_fork(self.survey)
        if failure >= 0:
            pytest.exit(f"the tests fail with no mutant: {self.items[failure].nodeid}", 3)
        kills = defaultdict(Counter)
        print(len(self.mutants), "mutants,", len(self.items), "tests", flush=True)
        for mutant in self.mutants:
            is_first = mutant.place not in kills
            near, around = kills[mutant.place], kills[mutant.module]
            # A test that killed a mutant nearby is the likeliest to kill this one.
            order = sorted(self.covering(mutant), key=lambda t: (-near[t], -around[t], self.seconds[t]))
            if is_first and in_a_fork(self.attempt, mutant, order[:3], False) != -1:
                pytest.exit(f"{mutant.place} fails when it is put back unchanged", 3)
            killer = in_a_fork(self.attempt, mutant, order) if order else -1
            near[killer] += 1
            around[killer] += 1
            if killer == -1:
                self.survivors.append(str(mutant))
                print("survived:", mutant, flush=True)
        return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--accept", action="store_true")
    parser.add_argument("modules", nargs="*", metavar="MODULE", help="such as isolation.pmp or verdict")
    options = parser.parse_args()
    by_name = {module.partition(".")[2]: module for module in MODULES}
    if unknown := set(options.modules) - by_name.keys():
        parser.error(f"no module {min(unknown)}; there are: {', '.join(by_name)}")
    names = options.modules or list(by_name)
    phases = [hypothesis.Phase.explicit, hypothesis.Phase.generate]
    hypothesis.settings.register_profile("mutation", phases=phases, derandomize=True, deadline=None)
    hypothesis.settings.load_profile("mutation")
    runner = Runner([by_name[name] for name in names])
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    quiet = [
        "-qs",
        "--assert=plain",
        "--disable-warnings",
        *(f"-pno:{name}" for name in UNUSED_PLUGINS.split()),
    ]
    if pytest.main([*quiet, *TESTS], [runner]):
        sys.exit(3)

    listed = SURVIVORS.read_text().splitlines()
    others = [line for line in listed if line.partition(":")[0].rpartition(".")[0] not in names]
    new = Counter(runner.survivors) - Counter(listed)
    total, left = len(runner.mutants), len(runner.survivors)
    print(*(f"new survivor: {line}" for line in new), sep="\n")
    print(f"{total} mutants: {total - left} killed, {left} survived, {new.total()} of them new")
    if options.accept:
        SURVIVORS.write_text("".join(f"{line}\n" for line in sorted(others + runner.survivors)))
    elif new:
        sys.exit("add a test that kills each; if it changes no verdict, list it with --accept")


if __name__ == "__main__":
    main()
