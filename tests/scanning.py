"""Small x86-64 programs for the tests of `slicecheck scan`, in assembly so that no compiler changes them."""

import json

from slicecheck_attacks.build import toolchain

MASK = "cmp $16, %rdi; sbb %rax, %rax; and %rax, %rdi"


def function(name, body):
    return f".text\n.globl {name}\n.type {name}, @function\n{name}:\n{body}\n.size {name}, . - {name}\n"


def lookup(name, protection="", before=""):
    """A bounds check on the first argument, and then a load that it indexes."""
    load = "lea table(%rip), %rcx\nmov (%rcx,%rdi,8), %rax"
    return function(name, f"{before}\ncmp $16, %rdi\njae 1f\n{protection}\n{load}\n1: ret")


def calls(name, *callees):
    return function(name, "".join(f"call {callee}\n" for callee in callees) + "ret")


def undecodable(name, count=1):
    """0x06 is no instruction in 64-bit mode."""
    branches = "".join(f"cmp ${n}, %rsi\njne 1f\n.byte 0x06\n1:\n" for n in range(count))
    return function(name, branches + "ret")


def assemble(path, *functions, base=None, strip=False):
    """An object, or with `base` an executable."""
    path.parent.mkdir(exist_ok=True)
    source, unit = path.with_suffix(".s"), path.with_suffix(".unit.o") if base else path
    source.write_text(
        "".join(functions) + ".data\n.type table, @object\ntable: .zero 128\n.size table, 128\n"
    )
    toolchain.zig(
        "cc", "-target", "x86_64-freestanding", "-g", "-c", source.name, "-o", unit, cwd=path.parent
    )
    if base:
        flags = ("--image-base=0", f"-Ttext={base:#x}", f"--entry={base:#x}", *["--strip-all"] * strip)
        toolchain.zig("ld.lld", *flags, unit, "-o", path, cwd=path.parent)
    return path


class Scanned:
    def __init__(self, done):
        assert done.stdout, done.stderr
        self.code, self.report = done.returncode, json.loads(done.stdout)
        self.results, self.programs = self.report["results"], self.report["details"]["programs"]

    def having(self, status):
        return [result for result in self.results if result["status"] == status]

    def functions(self, status):
        return {result["details"]["function"] for result in self.having(status)}

    @property
    def stub(self):
        return {
            member["function"]: member["caller"] for program in self.programs for member in program["stub"]
        }


def scan(slicecheck, *arguments, **options):
    return Scanned(slicecheck("scan", *arguments, "--format", "json", **options))


def refused(slicecheck, *arguments, **options):
    done = slicecheck("scan", *arguments, **options)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    return done.stderr
