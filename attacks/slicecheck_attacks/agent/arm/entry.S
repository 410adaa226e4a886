/*
 * Position-independent, with the MMU off. In a slice, x2 is the bus.
 * x28 holds the core's slot, and x27 the place at which a trap resumes with its syndrome in x0 and address in x1.
 */
#include "agent.h"
#include "arm/sysreg.h"
#include "level.h"

    .section .text.start, "ax"
    .globl start, config
start:
    b find_slot
    .org CONFIG_OFFSET
config:
    .space 56

find_slot:
    core_number x0, x1
    add x0, x0, 1               /* stored as its number + 1, so that a slot being taken matches nobody */
    adr x1, config
    mov w3, 1
    ldaddal w3, w3, [x1]
    adr x1, start
    add x1, x1, SLOTS_OFFSET
    add x1, x1, x3, lsl SLOT_SHIFT
    str x0, [x1, SLOT_CORE_OFFSET]
    .irp number, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30
    str x\number, [x1, SLOT_ENTRY_REGISTERS + 8 * \number]
    .endr
    mov x28, x1
    msr spsel, 1
    add sp, x28, SLOT_STACK_TOP
    adr x27, crashed
    adr x0, vectors
    msr OWN(vbar), x0
    isb
    mov x0, x28
    mov x1, x2
    b agent_main

crashed:
    mov x2, x1
    mov x1, x0
    mov x0, x28
    b agent_crashed

    .globl arch_try
arch_try:
    stp x4, x30, [sp, -16]!
    adr x27, 1f
    blr x3
    mov x2, 0
    mov x1, 0
    b 2f
1:  mov x2, 1
2:  adr x27, crashed
    ldp x4, x30, [sp], 16
    stp x2, x0, [x4]
    str x1, [x4, 16]
    ret

.macro access instruction:vararg
    \instruction
    ret
.endm
    .globl accesses
accesses:
    access ldrb w0, [x0]
    access ldrh w0, [x0]
    access ldr w0, [x0]
    access ldr x0, [x0]
    access strb w1, [x0]
    access strh w1, [x0]
    access str w1, [x0]
    access str x1, [x0]
    access swpb w1, w0, [x0]
    access swph w1, w0, [x0]
    access swp w1, w0, [x0]
    access swp x1, x0, [x0]

    .balign 0x800
vectors:
    .rept 16
    .balign VECTOR_SIZE
    mrs x0, OWN(esr)
    mrs x1, OWN(far)
    br x27
    .endr
