/*
 * Position-independent. Every hart enters with its id in a0 and, in a slice, the bus in a2.
 * gp holds the hart's slot, and tp the place at which a trap resumes with its cause in a0 and address in a1.
 */
#include "agent.h"
#include "riscv/csr.h"

    .option norelax
    .section .text.start, "ax"
    .globl start, config
start:
    j find_slot
    .org CONFIG_OFFSET
config:
    .space 56

find_slot:
    lla t0, config
    lla gp, start
    li t1, SLOTS_OFFSET
    add gp, gp, t1
    lw t1, (t0)
    addi t3, a0, 1              /* stored as id + 1, so that a slot being taken matches nobody */
1:  beqz t1, take_slot
    addi t1, t1, -1
    slli t2, t1, SLOT_SHIFT
    add t2, t2, gp
    ld t4, SLOT_CORE_OFFSET(t2)
    bne t4, t3, 1b
    j 2f                        /* a hart that is started again keeps its slot */
take_slot:
    li t1, 1
    amoadd.w t1, t1, (t0)
    slli t2, t1, SLOT_SHIFT
    add t2, t2, gp
    sd t3, SLOT_CORE_OFFSET(t2)
2:  mv gp, t2
    .irp number, 1, 8, 9, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 30, 31
    sd x\number, SLOT_ENTRY_REGISTERS + 8 * \number(gp)
    .endr
    li sp, SLOT_STACK_TOP
    add sp, sp, gp
    lla tp, crashed
    mv a0, gp
    mv a1, a2
    tail agent_main

crashed:
    mv a2, a1
    mv a1, a0
    mv a0, gp
    tail agent_crashed

    .balign 4
    .globl trap_entry
trap_entry:
#if defined(PRIVILEGE_MACHINE)
    li a0, MSTATUS_MPRV | MSTATUS_MPP
    csrc mstatus, a0
    csrr a0, mcause
    csrr a1, mtval
#elif defined(PRIVILEGE_SUPERVISOR)
    csrr a0, scause
    csrr a1, stval
#endif
    jr tp

    .globl arch_try
arch_try:
    addi sp, sp, -16
    sd ra, 0(sp)
    sd a4, 8(sp)
    lla tp, 1f
    jalr a3
    li t0, 0
    li a1, 0
    j 2f
1:  li t0, 1
2:  lla tp, crashed
    ld ra, 0(sp)
    ld a4, 8(sp)
    sd t0, 0(a4)
    sd a0, 8(a4)
    sd a1, 16(a4)
    addi sp, sp, 16
    ret

.macro access instruction:vararg
    \instruction
    ret
.endm
    .globl accesses
accesses:
    access lbu a0, (a0)
    access lhu a0, (a0)
    access lwu a0, (a0)
    access ld a0, (a0)
    access sb a1, (a0)
    access sh a1, (a0)
    access sw a1, (a0)
    access sd a1, (a0)
    access unimp
    access unimp
    access amoswap.w a0, a1, (a0)
    access amoswap.d a0, a1, (a0)
