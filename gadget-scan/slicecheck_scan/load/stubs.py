"""Calls whose meaning is known from the callee's name: imports, thunks, tracing hooks and PLT entries."""

import re
import struct
from collections.abc import Iterator

from slicecheck_scan.bits import sign_extend
from slicecheck_scan.load.elf import STT_GNU_IFUNC
from slicecheck_scan.load.image import PAGE, Image, Region
from slicecheck_scan.load.link import Linker
from slicecheck_scan.load.static_calls import static_calls
from slicecheck_scan.program import IsaName, Stub

NEVER_RETURN = frozenset(
    """
    abort _exit _Exit quick_exit thrd_exit pthread_exit longjmp _longjmp siglongjmp
    __longjmp_chk __assert_fail __assert_perror_fail __assert_func __stack_chk_fail __stack_chk_fail_local
    __chk_fail __fortify_fail __libc_start_main __cxa_throw __cxa_rethrow __cxa_bad_cast __cxa_bad_typeid
    __cxa_pure_virtual _Unwind_Resume _ZSt9terminatev
    panic do_group_exit do_task_dead make_task_dead kthread_exit kthread_complete_and_exit
    __module_put_and_kthread_exit __module_put_and_exit complete_and_exit rewind_stack_and_make_dead
    fortify_panic __fortify_panic usercopy_abort __ubsan_handle_builtin_unreachable machine_real_restart
    cpu_startup_entry stop_this_cpu sbi_hart_hang
    """.split()  # noqa: SIM905
)
# A program may well define functions of these names that do return.
_IMPORTS_THAT_NEVER_RETURN = NEVER_RETURN | {"exit", "do_exit", "err", "errx", "verr", "verrx"}
_HOOKS = frozenset({"__fentry__", "mcount", "_mcount", "__mcount"})
_RETURN_THUNK = re.compile(r"(__x86|srso|srso_alias|retbleed|its|call_depth)_return_thunk")
_RETPOLINE = re.compile(
    r"(?:__x86_indirect_(?:its_|call_|jump_)?thunk|__llvm_retpoline|__llvm_external_retpoline|__llvm_lvi_thunk)"
    r"_(r(?:[abcd]x|[sd]i|[sb]p|[89]|1[0-5]))"
)
# What GCC and Clang call through for -mharden-sls=blr.
_SLS_THUNK = re.compile(r"(?:__call_indirect|__llvm_slsblr_thunk)_(x\d+)")
# call over a trap of pause and lfence, to mov %reg, (%rsp) or lea 8(%rsp), %rsp, and ret
_THUNK_START = re.compile(rb"\xe8(.)\0\0\0\xf3\x90\x0f\xae\xe8", re.DOTALL)
_THUNK_END = re.compile(rb"(?:([\x48\x4c])\x89([\x04\x0c\x14\x1c\x2c\x34\x3c])\x24|\x48\x8d\x64\x24\x08)\xc3")
_X86_REGISTERS = ("RAX", "RCX", "RDX", "RBX", "RSP", "RBP", "RSI", "RDI", *(f"R{n}" for n in range(8, 16)))


def find_stubs(linker: Linker) -> dict[int, Stub]:
    stubs = {
        address: _by_name(name) or Stub("import", name, returns=name not in _IMPORTS_THAT_NEVER_RETURN)
        for name, address in linker.undefined.items()
    }
    for image in linker.images:
        for address, symbol in image.defined:
            if image.regions[symbol.section].executable and (stub := _by_name(symbol.name)):
                stubs[address] = stub
        if linker.isa == "x86-64" and not image.has_symbols:
            stubs |= dict(_unnamed_thunks(image))
        stubs |= static_calls(image, linker)
    for region in linker.memory.regions:
        if region.executable and region.name.startswith((".plt", ".iplt")):
            stubs |= _plt_stubs(linker, region, stubs)
    return stubs


def _by_name(name: str) -> Stub | None:
    if name in _HOOKS:
        return Stub("nothing", name)
    if _RETURN_THUNK.fullmatch(name):
        return Stub("return", name)
    if match := _RETPOLINE.fullmatch(name):
        return Stub("indirect", name, match[1].upper())
    if match := _SLS_THUNK.fullmatch(name):
        return Stub("indirect", name, match[1])
    return None


def _unnamed_thunks(image: Image) -> Iterator[tuple[int, Stub]]:
    for region in (region for region in image.regions.values() if region.executable):
        for start in _THUNK_START.finditer(region.data):
            end = _THUNK_END.match(region.data, start.start() + 5 + start[1][0])
            if end and end[1]:
                register = _X86_REGISTERS[(end[1][0] & 4) << 1 | end[2][0] >> 3]
                yield region.address + start.start(), Stub("indirect", "retpoline", register)
            elif end:
                yield region.address + start.start(), Stub("return", "return thunk")


def _plt_stubs(linker: Linker, plt: Region, stubs: dict[int, Stub]) -> dict[int, Stub]:
    found = {}
    chosen_late = {a: s.name for i in linker.images for a, s in i.defined if s.type == STT_GNU_IFUNC}
    for offset, slot in _plt_entries(linker.isa, plt):
        target = linker.memory.pointer_at(slot)
        name = f"plt_{plt.shown_address + offset:x}"
        if target in stubs:
            found[plt.address + offset] = stubs[target]
        elif slot in linker.resolvers or target in chosen_late:
            found[plt.address + offset] = Stub(
                "import", chosen_late.get(linker.resolvers.get(slot, target), name)
            )
        elif linker.memory.is_code(target):
            found[plt.address + offset] = Stub("alias", name, target=target)
    # The entries are not code to scan. A call to one that is not understood shows as a gap.
    plt.executable = False
    return found


def _plt_entries(isa: IsaName, plt: Region) -> Iterator[tuple[int, int]]:
    """The offset of each entry, and the GOT slot that it jumps through."""
    if isa == "x86-64":
        # [endbr64] [mov $index, %r11d] [bnd] jmp *slot(%rip)
        jump = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?(?:\x41\xbb....)?\xf2?\xff\x25(....)", re.DOTALL)
        for offset in range(0, len(plt.data), 8):
            if match := jump.match(plt.data, offset):
                yield offset, plt.address + match.end() + int.from_bytes(match[1], "little", signed=True)
        return
    words = struct.unpack_from(f"<{len(plt.data) // 4}i", plt.data)
    for number in range(len(words) - 1):
        high, low, here = words[number], words[number + 1], plt.address + 4 * number
        if isa == "riscv64" and high & 0xFFF == 0xE17 and low & 0xFFFFF == 0xE3E03:  # auipc t3; ld t3
            yield 4 * number, here + (high & -PAGE) + (low >> 20)
        elif isa == "aarch64" and high & 0x9F00001F == 0x90000010 and low & 0xFFC003FF == 0xF9400211:
            # [bti c] adrp x16; ldr x17
            pages = sign_extend(high >> 3 & 0x1FFFFC | high >> 29 & 3, 21)
            landing_pad = number > 0 and words[number - 1] & 0xFFFFFFFF == 0xD503245F
            yield 4 * (number - landing_pad), (here & -PAGE) + pages * PAGE + 8 * (low >> 10 & 0xFFF)
