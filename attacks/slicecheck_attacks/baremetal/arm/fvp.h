/* Arm's FVP_Base_RevC-2xAEMvA, with two clusters of four cores. This has not been run on the model. */
#ifndef ARM_FVP_H
#define ARM_FVP_H

#define GICD_BASE 0x2f000000ul
#define GICR_BASE 0x2f100000ul
#define UART_BASE 0x1c090000ul
#define RTC_BASE 0x1c170000ul
#define RTC_INTERRUPT 36
#define RAM_BASE 0x80000000
#define COUNTER_HZ 100000000 /* which CNTFRQ_EL0 does not hold until firmware writes it */

#define HAS_CARDS 0 /* the model has no edu device, so nothing uses the next four */
#define SMMU_BASE 0x2b400000ul
#define PCI_WINDOW_BASE 0x50000000ul
#define ECAM_BASE 0x40000000ul
#define PCI_INTERRUPT(slot) (200 + (slot) % 4)

#define AFFINITY(core) ((uint64_t)(core) / 4 << 16 | (core) % 4 << 8)

#endif
