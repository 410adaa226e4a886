/* RISC-V control and status registers, for C and assembly. */
#ifndef RISCV_CSR_H
#define RISCV_CSR_H

#define CSR_SEED 0x015
#define CSR_STIMECMP 0x14d
#define CSR_SISELECT 0x150
#define CSR_SIREG 0x151
#define CSR_MISELECT 0x350
#define CSR_MIREG 0x351
#define CSR_MENVCFG 0x30a
#define CSR_MSECCFG 0x747

#define MSTATUS_MPP (3 << 11)
#define MSTATUS_FS (3 << 13)
#define MSTATUS_MPRV (1 << 17)
#define MENVCFG_STCE (1ul << 63)
#define COUNTEREN_TIME (1 << 1)

#define INTERRUPT_MACHINE_SOFTWARE (1 << 3)
#define INTERRUPT_SUPERVISOR_TIMER (1 << 5)

#define CAUSE_USER_ECALL 8
#define CAUSE_INTERRUPT (1ul << 63)

#define SEED_STATUS_SHIFT 30
#define SEED_STATUS_READY 2

#ifndef __ASSEMBLER__
#include <stdint.h>

#define CSR_NAME(csr) #csr
#define csr_read(csr)                                                                                        \
    ({                                                                                                       \
        uint64_t value_;                                                                                     \
        __asm__ volatile("csrr %0, " CSR_NAME(csr) : "=r"(value_));                                          \
        value_;                                                                                              \
    })
#define csr_swap(csr, value)                                                                                 \
    ({                                                                                                       \
        uint64_t value_ = (value);                                                                           \
        __asm__ volatile("csrrw %0, " CSR_NAME(csr) ", %0" : "+r"(value_) : : "memory");                     \
        value_;                                                                                              \
    })
#define CSR_UPDATE(how, csr, value)                                                                          \
    __asm__ volatile(how " " CSR_NAME(csr) ", %0" : : "r"((uint64_t)(value)) : "memory")
#define csr_write(csr, value) CSR_UPDATE("csrw", csr, value)
#define csr_set(csr, bits) CSR_UPDATE("csrs", csr, bits)
#define csr_clear(csr, bits) CSR_UPDATE("csrc", csr, bits)

static inline void wait_for_interrupt(void)
{
    __asm__ volatile("wfi" ::: "memory");
}

/* Orders memory and device accesses alike. */
static inline void full_fence(void)
{
    __asm__ volatile("fence iorw, iorw" ::: "memory");
}

/* For machine mode, with Sstc and menvcfg.STCE. Unlike mtimecmp, this timer needs no window of addresses. */
static inline void sleep_ticks(uint64_t ticks)
{
    csr_write(CSR_STIMECMP, csr_read(time) + ticks);
    csr_set(mie, INTERRUPT_SUPERVISOR_TIMER);
    wait_for_interrupt();
}
#endif

#endif
