/* QEMU's `virt` board. */
#ifndef RISCV_VIRT_H
#define RISCV_VIRT_H

#define MSIP_BASE 0x2000000ul
#define MSIP_SIZE 4
#define MTIMECMP_BASE 0x2004000ul
#define MTIMECMP_SIZE 8
#define MTIME_BASE 0x200bff8ul
#define MTIME_SIZE 8
#define RAM_BASE 0x80000000

#define TICKS_PER_MICROSECOND 10

#endif
