/*
 * Position-independent, in ring 0. Every CPU enters in flat 32-bit protected mode without paging, with its
 * number in edi and the address of `start` in esi. The program is linked at zero, so a symbol is its offset.
 * A CPU's stack lies in its slot, which is how a trap finds the slot.
 */
#include "agent.h"
#include "x86/cpu.h"

#define SLOT_RESUME_STACK 0x80 /* zero unless a trap is expected */
#define GIGAPAGES 512

    .section .text.start, "ax"
    .globl start, config
    .code32
start:
    jmp find_slot
    .org CONFIG_OFFSET
config:
    .space 56

find_slot:
    mov $1, %eax
    lock xadd %eax, config(%esi)
    shl $SLOT_SHIFT, %eax
    lea SLOTS_OFFSET(%esi, %eax), %eax
    inc %edi                    /* stored as its number + 1, so that a slot being taken matches nobody */
    mov %edi, SLOT_CORE_OFFSET(%eax)
    mov %eax, %edi
    lea SLOT_STACK_TOP(%edi), %esp

    /* Every CPU writes the same one-to-one tables. */
    xor %ecx, %ecx
1:  mov %ecx, %eax
    shl $30, %eax
    or $ENTRY_LARGE_PAGE, %eax
    mov %eax, gigapages(%esi, %ecx, 8)
    mov %ecx, %eax
    shr $2, %eax
    mov %eax, gigapages + 4(%esi, %ecx, 8)
    inc %ecx
    cmp $GIGAPAGES, %ecx
    jne 1b
    lea gigapages + ENTRY_TABLE(%esi), %eax
    mov %eax, top_table(%esi)
    lea top_table(%esi), %eax
    enable_long_mode 0

    lea segments(%esi), %eax
    push %eax
    push $(segments_end - segments - 1) << 16
    lgdt 2(%esp)
    push $CODE_SELECTOR
    lea long_mode(%esi), %eax
    push %eax
    lret

    .code64
long_mode:
    mov %edi, %edi              /* the upper half is undefined */
    mov %rbx, SLOT_ENTRY_REGISTERS + 8 * 3(%rdi)
    mov %rbp, SLOT_ENTRY_REGISTERS + 8 * 5(%rdi)
    .irp number, 8, 9, 10, 11, 12, 13, 14, 15
    mov %r\number, SLOT_ENTRY_REGISTERS + 8 * \number(%rdi)
    .endr
    lea SLOT_STACK_TOP(%rdi), %rsp
    xor %esi, %esi
    call agent_main

    .balign 8
segments:
    .quad 0, DESCRIPTOR_CODE_64, DESCRIPTOR_DATA
segments_end:

.macro slot_into register
    lea start + SLOTS_OFFSET(%rip), %r11
    mov %rsp, \register
    sub %r11, \register
    and $-(1 << SLOT_SHIFT), \register
    add %r11, \register
.endm

    /* Sixteen bytes for each exception. The cause is its vector, with its error code from bit 8. */
    .balign 16
    .globl trap_entries
trap_entries:
    .set vector, 0
    .rept EXCEPTIONS
    .balign 16
    .if (EXCEPTIONS_WITH_ERROR_CODE >> vector) & 1
    mov (%rsp), %eax
    .else
    xor %eax, %eax
    .endif
    mov $vector, %cl
    jmp trap
    .set vector, vector + 1
    .endr

trap:
    shl $8, %rax
    mov %cl, %al
    xor %edx, %edx
    cmp $EXCEPTION_PAGE, %cl
    jne 1f
    mov %cr2, %rdx
1:  slot_into %rdi
    mov SLOT_RESUME_STACK(%rdi), %rcx
    jrcxz 2f
    mov %rcx, %rsp
    mov $1, %ecx
    jmp report
2:  mov %rax, %rsi
    call agent_crashed

    /* The code gets its arguments in rax, rcx and rdx, where CPUID, MSRs and ports want them. */
    .globl arch_try
arch_try:
    .irp register, rbx, rbp, r12, r13, r14, r15, r8
    push %\register
    .endr
    slot_into %rax
    mov %rsp, SLOT_RESUME_STACK(%rax)
    mov %rcx, %r8
    mov %rdi, %rax
    mov %rsi, %rcx
    call *%r8
    xor %ecx, %ecx
    xor %edx, %edx
report:
    slot_into %rdi
    movq $0, SLOT_RESUME_STACK(%rdi)
    pop %r8
    mov %rcx, (%r8)
    mov %rax, 8(%r8)
    mov %rdx, 16(%r8)
    .irp register, r15, r14, r13, r12, rbp, rbx
    pop %\register
    .endr
    ret

.macro access first, second
    .balign 8
    \first
    \second
    ret
.endm
    .balign 8
    .globl accesses
accesses:
    access "movzbl (%rax), %eax"
    access "movzwl (%rax), %eax"
    access "mov (%rax), %eax"
    access "mov (%rax), %rax"
    access "mov %cl, (%rax)"
    access "mov %cx, (%rax)"
    access "mov %ecx, (%rax)"
    access "mov %rcx, (%rax)"
    access "xchg %cl, (%rax)", "movzbl %cl, %eax"
    access "xchg %cx, (%rax)", "movzwl %cx, %eax"
    access "xchg %ecx, (%rax)", "mov %ecx, %eax"
    access "xchg %rcx, (%rax)", "mov %rcx, %rax"

    .bss
    .balign 0x1000
top_table:
    .space 0x1000
gigapages:
    .space 8 * GIGAPAGES
