/* The agent on AArch64. It is the same in every security state. */
#include "agent.h"
#include "arm/sysreg.h"

#define CALL_SLEEP (SMC_SIP_BASE + 1)

const uint32_t RETURN_INSTRUCTION = 0xd65f03c0;

void arch_start(void)
{
}

void arch_call(const struct op *op, struct outcome *outcome)
{
    register uint64_t x0 __asm__("x0") = op->word, x1 __asm__("x1") = op->a, x2 __asm__("x2") = op->b,
                         x3 __asm__("x3") = op->c, x4 __asm__("x4") = op->d;

    __asm__ volatile("smc 0" : "+r"(x0), "+r"(x1), "+r"(x2), "+r"(x3), "+r"(x4) : : "memory");
    outcome->value = x0;
    outcome->extra = x1;
}

/* Other monitors do not know this call, and the agent then polls without sleeping. */
void arch_sleep(uint64_t ticks)
{
    struct outcome outcome;

    arch_call(&(struct op){.word = CALL_SLEEP, .a = ticks}, &outcome);
    if (outcome.value != 0)
        barrier("yield");
}

/* The whole cache, since maintenance by address could fault in place of the probe. */
void arch_sync_code(uintptr_t code)
{
    (void)code;
    barrier("dsb sy\nic iallu\ndsb sy\nisb");
}

uint64_t arch_now(void)
{
    return sysreg_read(cntpct_el0);
}
