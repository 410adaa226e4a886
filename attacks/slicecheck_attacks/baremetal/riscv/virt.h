/* QEMU's `virt` board. */
#ifndef RISCV_VIRT_H
#define RISCV_VIRT_H

#define MSIP_BASE 0x2000000ul
#define MSIP_SIZE 4
#define MTIMECMP_BASE 0x2004000ul
#define MTIMECMP_SIZE 8
#define MTIME_BASE 0x200bff8ul
#define MTIME_SIZE 8
#define IOMMU_BASE 0x3010000ul
#define UART_BASE 0x10000000ul
#define UART_SIZE 0x100
#define IMSIC_BASE 0x24000000ul /* machine level */
#define IMSIC_SIZE 0x1000
#define ECAM_BASE 0x30000000ul
#define PCI_WINDOW_BASE 0x40000000ul
#define RAM_BASE 0x80000000

#define TICKS_PER_MICROSECOND 10

#endif
