"""The firmware's request and bus handlers, built natively under ASan and UBSan, against models in Python."""

import hashlib
import itertools
import re
import struct

from fuzz.engine import Fuzzer, require
from fuzz.mutate import in_words
from native import abi, machine
from native.driver import Driver
from native.machine import MANAGER, PAGE, Image, Request, pages
from slicecheck_verifier.formats import read_evidence
from slicecheck_verifier.formats import slice_token as st
from slicecheck_verifier.testing import SliceAttester

CREATE, START, STOP = 3, 4, 5
TOKEN, EXTEND = 1, 2
REQUEST_AT, REQUEST_SIZE = MANAGER + 2 * PAGE, len(Request().pack())
CALL = struct.Struct(f"<3Q{REQUEST_SIZE}s")
"""The call, its argument, the monitor's answer, and what the manager has put at REQUEST_AT."""
BUS = struct.Struct("<8III64s16s")
"""The bus's first words, a message, and the start of the layout."""
INPUTS_PER_PROCESS = 1000  # The driver frees nothing.
HUNG_SECONDS = 30
SECOND = Request(0b1100, 1, 0b11000, (pages(16, 4), pages(40, 2)), (Image(), Image(b"initrd", offset=0x100)))


def _in_driver(program, prepare, play):
    """A sanitizer's report ends the process, which is a crash. The next input gets a new one."""
    running, uses = [], itertools.count(1)

    def check(data):
        driver = running.pop() if running else prepare(Driver(program, HUNG_SECONDS))
        outcome = play(driver, data)
        if next(uses) % INPUTS_PER_PROCESS:
            running.append(driver)
        else:
            driver.close()
        return outcome

    return check


def _records(form, data):
    return form.iter_unpack(data[: min(len(data) // form.size, 8) * form.size])


def _within(base, size, start, length):
    return start <= base and base + size <= start + length


def _apart(spans):
    return all(base + size <= after for (base, size), (after, _) in itertools.pairwise(sorted(spans)))


def _checked(request, others):
    """A request's cores, devices, ways and memory, if a slicevisor may grant them beside `others`."""
    cores, devices, ways, count, *numbers, image_count = struct.unpack_from("<21Q", request)
    entry, *tree = struct.unpack_from("<3Q", request, REQUEST_SIZE - 24)
    require(1 <= count <= 8 and 1 <= image_count <= 4, "a count past its array")
    memory = list(zip(numbers[::2], numbers[1::2], strict=True))[:count]
    images = list(struct.iter_unpack("<32s3Q", request[168:-24]))[:image_count]
    for index, (asked, pool) in enumerate(
        ((cores, machine.CORES), (devices, machine.DEVICES), (ways, machine.WAYS))
    ):
        require(
            not asked & ~pool and not any(asked & other[index] for other in others), "a unit that is taken"
        )
    require(cores and ways, "a slice without cores or ways")
    for base, size in memory:
        require(size and not (base | size) % PAGE, "part of a page")
        require(_within(base, size, machine.POOL, machine.POOL_SIZE), "memory outside the pool")
    require(_apart(memory + [span for other in others for span in other[3]]), "memory that is taken")
    for source in (tree, *(image[1:3] for image in images)):
        require(source[1] and _within(*source, MANAGER, machine.MANAGER_SIZE), "a source that is not its own")
    places = [(offset, size) for _, _, size, offset in images]
    room = memory[0][1] - machine.LOADER_RESERVE
    require(_apart(places) and all(_within(*place, 0, room) for place in places), "an image out of place")
    require(any(_within(entry, 1, *place) for place in places), "an entry that is not measured")
    require(all(re.match(rb"[!-~]+\0", name) for name, *_ in images), "a name that is not text")
    require(tree[1] <= machine.MAX_TREE, "a device tree past its room")
    return cores, devices, ways, memory


def requests(program):
    def prepare(driver):
        machine.fill_memory(driver, bytes(machine.MANAGER_SIZE))
        return driver

    def play(driver, data):
        machine.reset(driver)
        live, started, refused = {}, set(), False
        for call, argument, answer, request in _records(CALL, data):
            driver("write", REQUEST_AT, request)
            refusal, new = driver("call", call, argument, answer % len(machine.Refusal))
            if refusal:
                refused = True
            elif call == CREATE:
                require(
                    _within(argument, REQUEST_SIZE, MANAGER, machine.MANAGER_SIZE), "a stranger's request"
                )
                live[new] = _checked(driver("read", argument, REQUEST_SIZE)[0], live.values())
                driver("load", new)
            else:
                require(call in (START, STOP) and argument in live, "a call on no slice")
                require(call == STOP or argument not in started, "a second start")
                started.add(argument)
                live = {key: value for key, value in live.items() if (call, key) != (STOP, argument)}
        require(sorted(driver("live")) == sorted(live), "other slices than were granted")
        return "refused" if refused else "accepted"

    def calls(*steps):
        return b"".join(CALL.pack(call, argument, 0, request.pack()) for call, argument, request in steps)

    first, second = (CREATE, REQUEST_AT, Request()), (CREATE, REQUEST_AT, SECOND)
    start, stop = (START, 1, Request()), (STOP, 1, Request())
    seeds = [calls(first, second), calls(second, first), calls(first, start, stop, first)]
    return Fuzzer(seeds, in_words, _in_driver(program, prepare, play))


def buses(program):
    claims = SliceAttester()
    granted = abi.resources(claims.guest[st.RESOURCES])

    def prepare(driver):
        machine.fill_memory(driver, bytes(machine.MANAGER_SIZE))
        driver("boot", bytes(range(32)), abi.platform(claims.platform))
        return driver

    def start(driver, request):
        number = machine.add(driver, request)
        driver("load", number)
        (bus,) = driver("open_bus", number, granted, abi.filters(claims.guest[st.FILTERS]))
        driver("set_state", number, machine.RUNNING)
        return bus

    def play(driver, data):
        machine.reset(driver)
        theirs, ours = start(driver, Request()), start(driver, SECOND)
        before = driver("read", theirs, BUS.size)
        registers, answered, refused = [bytes(32)] * 4, 0, False
        for written in _records(BUS, data):
            asked, (operation, index, content) = written[3], written[8:11]
            driver("write", ours, BUS.pack(*written))
            driver("serve")
            now = BUS.unpack(*driver("read", ours, BUS.size))
            if asked == answered:
                require(now == written, "an answer to no question")
                continue
            answered, status, size = now[4:7]
            require(answered == asked and size <= abi.MAX_TOKEN, "no answer, or one past the bus")
            if status:
                refused = True
            elif operation == EXTEND:
                require(index < len(registers), "a register that does not exist")
                registers[index] = hashlib.sha256(registers[index] + content[:32]).digest()
            else:
                require((operation, index) == (TOKEN, 0), "an unknown operation")
                (whole,) = driver("read", ours, abi.BUS_SIZE)
                guest = read_evidence(whole[whole.index(b"\xd9\x01\x8f", BUS.size) :][:size]).claims.guest
                found = guest.slice.id, guest.slice.resources.cores, guest.challenge, list(guest.registers)
                require(found == (2, (2, 3), content, registers), "a token of another slice or state")
        require(driver("read", theirs, BUS.size) == before, "a write to a neighbour's bus")
        return "refused" if refused else "accepted"

    def messages(*steps):
        return b"".join(
            BUS.pack(0, 1, 0, asked, 0, 0, 0, 0, *step, bytes(range(64)), b"")
            for asked, step in enumerate(steps, 1)
        )

    seeds = [
        *(messages((EXTEND, index), (EXTEND, 3)) for index in range(4)),
        messages((EXTEND, 1), (TOKEN, 0)),
    ]
    return Fuzzer(seeds, in_words, _in_driver(program, prepare, play))
