/* QEMU's `q35` board. */
#ifndef X86_Q35_H
#define X86_Q35_H

#define ROM_BASE 0xf0000 /* where the last 64 KiB of the ROM also appear */
#define IO_APIC_BASE 0xfec00000
#define HPET_BASE 0xfed00000
#define HPET_NANOSECONDS 10
#define APIC_BASE 0xfee00000 /* its timer counts nanoseconds */

#define PIC_MASK_PORT 0x21
#define UART_PORT 0x3f8
#define UART_INTERRUPT 4

/* CPUs 0 and 1 count as threads of one core, and so on. The emulator shares nothing between them. */
#define THREADS_PER_CORE 2

#endif
