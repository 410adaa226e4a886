/* QEMU's `virt` board, with GICv3 and an SMMUv3. */
#ifndef ARM_VIRT_H
#define ARM_VIRT_H

#define GICD_BASE 0x08000000ul
#define GICR_BASE 0x080a0000ul
#define UART_BASE 0x09000000ul
#define RTC_BASE 0x09010000ul
#define RTC_INTERRUPT 34
#define RAM_BASE 0x40000000

#define HAS_CARDS 1
#define SMMU_BASE 0x09050000ul
#define PCI_WINDOW_BASE 0x10000000ul
#define ECAM_BASE 0x4010000000ul
#define PCI_INTERRUPT(slot) (35 + (slot) % 4)

#define AFFINITY(core) ((uint64_t)(core) / 16 << 8 | (core) % 16)

#endif
