/* An attack may leave the MMU on between batches, and its tables need not map the UART. */
#include "arm/sysreg.h"
#include "level.h"
#include "line.h"

uint64_t arch_swap_translation(uint64_t setting)
{
    uint64_t control = sysreg_read(OWN(sctlr)), previous = control & SCTLR_MMU;

    if (previous != setting) {
        barrier("dsb sy");
        sysreg_write(OWN(sctlr), control ^ SCTLR_MMU);
        barrier("isb");
    }
    return previous;
}
