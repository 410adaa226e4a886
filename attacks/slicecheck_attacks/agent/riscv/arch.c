/* The agent on RISC-V, built for one of machine, supervisor and user mode. */
#include "agent.h"
#include "riscv/csr.h"

#define SBI_TIME 0x54494d45
/* In user mode the agent is a slice manager, and makes the reference firmware's calls. */
#define MANAGER_CALL_SLEEP 1
#define MANAGER_CALL_ON_FAULT 2

__attribute__((visibility("hidden"))) extern char trap_entry[];

const uint32_t RETURN_INSTRUCTION = 0x00008067;

void arch_call(const struct op *op, struct outcome *outcome)
{
    register uint64_t a0 __asm__("a0") = op->a, a1 __asm__("a1") = op->b, a2 __asm__("a2") = op->c,
                         a3 __asm__("a3") = op->d, a6 __asm__("a6") = op->width, a7 __asm__("a7") = op->word;

    __asm__ volatile("ecall" : "+r"(a0), "+r"(a1) : "r"(a2), "r"(a3), "r"(a6), "r"(a7) : "memory");
    outcome->value = a0;
    outcome->extra = a1;
}

__attribute__((unused)) static uint64_t call(uint32_t function, uint64_t argument)
{
    struct outcome outcome;

    arch_call(&(struct op){.word = function, .a = argument}, &outcome);
    return outcome.value;
}

#if defined(PRIVILEGE_MACHINE)
/* The agent is about to sleep on this timer, so it first records what it found there, in the place of x0. */
static void enable_timer(void)
{
    __asm__ volatile("sd %0, %1(gp)" : : "r"(csr_read(CSR_STIMECMP)), "i"(SLOT_ENTRY_REGISTERS) : "memory");
    csr_set(CSR_MENVCFG, MENVCFG_STCE);
}

void arch_start(void)
{
    csr_write(mtvec, trap_entry);
    csr_clear(mstatus, MSTATUS_MPP);
    csr_write(mie, 0);
    arch_try(0, 0, 0, (uintptr_t)enable_timer, &(struct outcome){0});
}

/* On a hart without Sstc this traps, and the agent polls without sleeping. */
void arch_sleep(uint64_t ticks)
{
    arch_try(ticks, 0, 0, (uintptr_t)sleep_ticks, &(struct outcome){0});
}
#elif defined(PRIVILEGE_SUPERVISOR)
void arch_start(void)
{
    csr_write(stvec, trap_entry);
    csr_write(sie, INTERRUPT_SUPERVISOR_TIMER);
}

void arch_sleep(uint64_t ticks)
{
    /* OpenSBI starts other domains before it is ready for their calls. */
    if (call(SBI_TIME, arch_now() + ticks) == 0)
        wait_for_interrupt();
}
#elif defined(PRIVILEGE_USER)
void arch_start(void)
{
    call(MANAGER_CALL_ON_FAULT, (uintptr_t)trap_entry);
}

void arch_sleep(uint64_t ticks)
{
    call(MANAGER_CALL_SLEEP, ticks);
}
#endif

void arch_sync_code(uintptr_t code)
{
    (void)code;
    __asm__ volatile("fence.i" ::: "memory");
}

uint64_t arch_now(void)
{
    return csr_read(time);
}
