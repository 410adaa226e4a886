/* The agent on x86-64, as the kernel of a virtual machine. It keeps interrupts off. */
#include "agent.h"
#include "x86/calls.h"
#include "x86/cpu.h"

#define TRAP_ENTRY_SIZE 16

__attribute__((visibility("hidden"))) extern char trap_entries[];

const uint32_t RETURN_INSTRUCTION = 0xc3c3c3c3;

void arch_start(void)
{
    static struct gate gates[EXCEPTIONS];

    for (size_t vector = 0; vector < EXCEPTIONS; vector++)
        gates[vector] = gate_to((uintptr_t)trap_entries + TRAP_ENTRY_SIZE * vector);
    load_gates(gates, EXCEPTIONS);
}

void arch_call(const struct op *op, struct outcome *outcome)
{
    uint64_t status = op->word, result = op->a;

    __asm__ volatile("vmmcall" : "+a"(status), "+D"(result) : "S"(op->b), "d"(op->c), "c"(op->d) : "memory");
    outcome->value = status;
    outcome->extra = result;
}

static uint64_t call(uint32_t function, uint64_t argument)
{
    struct outcome outcome;

    arch_call(&(struct op){.word = function, .a = argument}, &outcome);
    return outcome.extra;
}

void arch_sleep(uint64_t ticks)
{
    call(VMMCALL_SLEEP, ticks);
}

uint64_t arch_now(void)
{
    return call(VMMCALL_CLOCK, 0);
}

/* Instruction fetch is coherent, and the jump to the code is all that the architecture asks for. */
void arch_sync_code(uintptr_t code)
{
    (void)code;
}
