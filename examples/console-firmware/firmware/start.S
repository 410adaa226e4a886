#include "monitor.h"

    .section .text.start, "ax"
    .globl _start
_start:
    csrr a0, mhartid
    li t0, HARTS
    bgeu a0, t0, park
    addi t0, a0, 1
    slli t0, t0, STACK_SHIFT
    la sp, stacks
    add sp, sp, t0
    bnez a0, 1f
    tail monitor_main
1:  tail guest_main
park:
    wfi
    j park

/*
 * The last write shuts the hart out of this very code. Its next fetch faults, and the trap
 * vector is the guest's entry point, which it reaches with its id still in a0.
 */
    .globl lock_and_enter
lock_and_enter:
    csrw mtvec, a1
    fence.i
    csrw pmpcfg0, a2
    csrw pmpcfg2, a3
    sfence.vma
    jr a1

    .bss
    .balign 16
stacks:
    .space HARTS << STACK_SHIFT
