/* An attack may leave the MMU on between batches, and its tables need not map the UART. */
#include "arm/sysreg.h"
#include "line.h"

uint64_t arch_swap_translation(uint64_t setting)
{
    uint64_t control = sysreg_read(sctlr_el2), previous = control & SCTLR_MMU;

    if (previous != setting) {
        barrier("dsb sy");
        sysreg_write(sctlr_el2, control ^ SCTLR_MMU);
        barrier("isb");
    }
    return previous;
}
