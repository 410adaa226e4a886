# Any RISC-V compiler will do. This one comes with slicecheck.
CC = python-zig cc -target riscv64-freestanding-none -mcpu=generic_rv64+m+a+zicsr+zifencei -fno-sanitize=all
CFLAGS = -O2 -Wall -Wextra -Werror -mcmodel=medany -ffreestanding -fno-builtin -nostdlib

build/monitor.elf: start.S monitor.c slices.c monitor.h monitor.ld
	mkdir -p build
	$(CC) $(CFLAGS) -Wl,-T,monitor.ld start.S monitor.c slices.c -o $@
