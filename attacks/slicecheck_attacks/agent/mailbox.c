/* Takes batches from a slot in RAM that the host also maps. */
#include "agent.h"

#define SHORTEST_NAP 50 /* microseconds */
#define LONGEST_NAP 2000

void agent_main(struct slot *slot, void *bus)
{
    uint64_t nap = SHORTEST_NAP;

    slot->bus = bus;
    slot->asked = slot->answered = 0;
    arch_start();
    __atomic_store_n(&slot->state, SLOT_READY, __ATOMIC_RELEASE);
    for (;;) {
        uint32_t asked = __atomic_load_n(&slot->asked, __ATOMIC_ACQUIRE);

        if (asked == slot->answered) {
            /* An emulated core that spins takes a real one from those with work to do. */
            arch_sleep(ticks_in(nap));
            nap += nap < LONGEST_NAP ? nap / 2 : 0;
            continue;
        }
        for (uint32_t i = 0; i < slot->count && i < BATCH_LIMIT; i++)
            interpret(slot, &slot->ops[i], &slot->outcomes[i]);
        __atomic_store_n(&slot->answered, asked, __ATOMIC_RELEASE);
        nap = SHORTEST_NAP;
    }
}

void agent_crashed(struct slot *slot, uint64_t cause, uint64_t address)
{
    slot->outcomes[0] = (struct outcome){true, cause, address};
    __atomic_store_n(&slot->state, SLOT_CRASHED, __ATOMIC_RELEASE);
    for (;;)
        arch_sleep(ticks_in(LONGEST_NAP));
}
