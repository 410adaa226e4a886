/* AArch64 system registers, for C and assembly. */
#ifndef ARM_SYSREG_H
#define ARM_SYSREG_H

#define MPIDR_MULTITHREADED_BIT 24
#define SCTLR_RES1 0x30c50830
#define SCTLR_MMU (1 << 0)
#define SCTLR_CACHES (1 << 2 | 1 << 12)
#define SPSR_EL2H_MASKED 0x3c9
#define SPSR_MODE 0xf
#define SPSR_MODE_EL2H 0x9
#define SPSR_MODE_EL2T 0x8
#define SPSR_EL1H_MASKED 0x3c5
#define SPSR_MODE_EL1H 0x5
#define SPSR_MODE_EL1T 0x4
#define SPSR_AARCH32 0x10
#define VECTOR_SIZE 0x80
#define VECTOR_GROUP_SIZE 0x200

#define ESR_CLASS_SHIFT 26
#define ESR_CLASS_SMC 0x17
#define ESR_CLASS_REGISTER 0x18

/* The reference monitor's calls are fast SiP calls with these numbers added. */
#define SMC_SIP_BASE 0xc2000000

#ifdef __ASSEMBLER__
/* QEMU has 16 cores in a cluster. The FVP has 4, and numbers them one affinity level higher. */
.macro core_number result, scratch
    mrs \scratch, mpidr_el1
    tbnz \scratch, MPIDR_MULTITHREADED_BIT, .Lshifted\@
    and \result, \scratch, 0xff
    ubfx \scratch, \scratch, 8, 8
    add \result, \result, \scratch, lsl 4
    b .Ldone\@
.Lshifted\@:
    ubfx \result, \scratch, 8, 8
    ubfx \scratch, \scratch, 16, 8
    add \result, \result, \scratch, lsl 2
.Ldone\@:
.endm
#else
#include <stdint.h>

#define SYSREG_NAME(name) #name
#define sysreg_read(name)                                                                                    \
    ({                                                                                                       \
        uint64_t value_;                                                                                     \
        __asm__ volatile("mrs %0, " SYSREG_NAME(name) : "=r"(value_) : : "memory");                          \
        value_;                                                                                              \
    })
#define sysreg_write(name, value)                                                                            \
    __asm__ volatile("msr " SYSREG_NAME(name) ", %0" : : "r"((uint64_t)(value)) : "memory")
/* For a list of registers: a structure's fields, and moves between the core and `*registers`. */
#define SYSREG_FIELD(name) uint64_t name;
#define SYSREG_SAVE(name) registers->name = sysreg_read(name);
#define SYSREG_LOAD(name) sysreg_write(name, registers->name);
#define barrier(instructions) __asm__ volatile(instructions ::: "memory")
#endif

#endif
