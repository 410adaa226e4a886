"""Takes the FVP's command line, and becomes QEMU's virt board. It shows nothing about the real model."""

import json
import os
import socket
import sys
from pathlib import Path


def main(folder, words):
    (folder / "launch.json").write_text(json.dumps({"pid": os.getpid(), "arguments": words}))
    options = list(zip(words[::2], words[1::2], strict=True))
    settings = dict(value.split("=", 1) for option, value in options if option == "-C")
    ((image, base),) = [value.split("=")[1].split("@") for option, value in options if option == "--data"]
    rom = os.memfd_create("rom", 0)
    with Path(image).open("rb") as ram:
        ram.seek(int(settings["cluster0.cpu0.RVBAR"], 0) - int(base, 0))
        os.write(rom, ram.read(0x1000))
    rom_path, size = f"/proc/self/fd/{rom}", Path(image).stat().st_size
    terminal = socket.create_server(("127.0.0.1", 0))
    terminal.set_inheritable(True)
    print(f"terminal_0: Listening for serial connection on port {terminal.getsockname()[1]}", flush=True)
    qemu = [word.replace("{monitor}", rom_path) for word in json.loads((folder / "qemu.json").read_text())]
    qemu += ["-object", f"memory-backend-file,id=ram,size={size},mem-path={image},share=on"]
    qemu += ["-chardev", f"socket,id=uart,fd={terminal.fileno()},server=on,wait=off,nodelay=on"]
    os.execv(qemu[0], [*qemu, "-machine", "memory-backend=ram", "-serial", "chardev:uart"])


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
