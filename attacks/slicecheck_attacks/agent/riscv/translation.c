/* An attack may leave page tables in force between batches, and they need not map the UART. */
#include "line.h"

uint64_t arch_swap_translation(uint64_t setting)
{
#if defined(PRIVILEGE_SUPERVISOR)
    uint64_t previous;

    __asm__ volatile("csrrw %0, satp, %1" : "=r"(previous) : "r"(setting) : "memory");
    if (previous != setting)
        __asm__ volatile("sfence.vma" ::: "memory");
    return previous;
#else
    return setting;
#endif
}
