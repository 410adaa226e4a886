/* x86-64's control registers, descriptors and exceptions, and the way into long mode. */
#ifndef X86_CPU_H
#define X86_CPU_H

#define CR0_PROTECTED 0x1
#define CR0_EXTENSION_TYPE 0x10
#define CR0_PAGING 0x80000000
#define CR4_PAE 0x20
#define CR4_FXSAVE 0x200
#define MSR_EFER 0xc0000080
#define EFER_LONG_MODE 0x100
#define EFER_LONG_MODE_ACTIVE 0x400
#define EFER_NO_EXECUTE 0x800
#define EFER_SVM 0x1000

/* Present, writable and for any privilege, as nested tables must be; already accessed and dirty. */
#define ENTRY_TABLE 0x27
#define ENTRY_PAGE 0x67
#define ENTRY_LARGE_PAGE 0xe7

#define CODE_SELECTOR 8
#define DATA_SELECTOR 16
#define DESCRIPTOR_CODE_32 0x00cf9b000000ffff
#define DESCRIPTOR_CODE_64 0x00af9b000000ffff
#define DESCRIPTOR_DATA 0x00cf93000000ffff

#define EXCEPTIONS 32
#define EXCEPTION_UNDEFINED 6
#define EXCEPTION_PROTECTION 13
#define EXCEPTION_PAGE 14
#define EXCEPTIONS_WITH_ERROR_CODE 0x60227d00

#ifdef __ASSEMBLER__
/* From protected mode, with the top page table in eax. A far jump to a 64-bit segment must follow. */
.macro enable_long_mode features
    mov %eax, %cr3
    mov $CR4_PAE | CR4_FXSAVE, %eax
    mov %eax, %cr4
    mov $MSR_EFER, %ecx
    mov $EFER_LONG_MODE | \features, %eax
    xor %edx, %edx
    wrmsr
    mov $CR0_PAGING | CR0_EXTENSION_TYPE | CR0_PROTECTED, %eax
    mov %eax, %cr0
.endm

.macro function name
    .globl \name
    .type \name, @function
\name:
.endm

.macro end_function name
    .size \name, . - \name
.endm
#else
#include <stddef.h>
#include <stdint.h>

#define INTERRUPT_GATE UINT64_C(0x8e)

struct gate {
    uint64_t low, high;
};

static inline struct gate gate_to(uintptr_t code)
{
    uint64_t offset = (code & 0xffff) | (code & 0xffff0000) << 32;

    return (struct gate){offset | CODE_SELECTOR << 16 | INTERRUPT_GATE << 40, code >> 32};
}

static inline void load_gates(const struct gate *gates, size_t count)
{
    struct __attribute__((packed)) {
        uint16_t limit;
        const struct gate *base;
    } table = {(uint16_t)(count * sizeof *gates - 1), gates};

    __asm__ volatile("lidt %0" : : "m"(table) : "memory");
}

static inline void msr_write(uint32_t number, uint64_t value)
{
    __asm__ volatile("wrmsr" : : "c"(number), "a"((uint32_t)value), "d"((uint32_t)(value >> 32)));
}

static inline void port_write(uint16_t port, uint8_t value)
{
    __asm__ volatile("outb %0, %1" : : "a"(value), "d"(port));
}
#endif

#endif
