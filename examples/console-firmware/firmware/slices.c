/* Checks requests, and confines each guest hart with locked PMP entries. */
#include "monitor.h"

#define PMP_RWX 0x07ul
#define PMP_TOR 0x08ul
#define PMP_NAPOT 0x18ul
#define PMP_LOCK 0x80ul
#define EVERY_ENTRY 0x0101010101010101ul
#define SOFTWARE_INTERRUPT (1 << 3)
#define GUEST_HARTS ((1ul << HARTS) - 2)

static volatile uint32_t *const msip = (uint32_t *)MSIP_BASE;
static struct slice slices[HARTS];
static const struct slice *assigned[HARTS];

static bool fits(uint64_t offset, uint64_t size, uint64_t room)
{
    return size && offset <= room && size <= room - offset;
}

static bool overlaps(const struct range *range, const struct range *others, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        if (range->base < others[i].base + others[i].size && others[i].base < range->base + range->size)
            return true;
    return false;
}

static const char *check(const struct slice *request)
{
    if (!request->harts || request->harts & ~GUEST_HARTS)
        return "bad harts";
    for (unsigned i = 0; i < request->ranges; i++) {
        const struct range *range = &request->memory[i];

        if ((range->base | range->size) % PAGE_SIZE || !fits(range->base - POOL_BASE, range->size, POOL_SIZE))
            return "bad memory";
        if (overlaps(range, request->memory, i))
            return "memory named twice";
        for (const struct slice *live = slices; live < slices + HARTS; live++)
            if (live->harts && overlaps(range, live->memory, live->ranges))
                return "memory in use";
    }
    for (const struct slice *live = slices; live < slices + HARTS; live++)
        if (live->harts & request->harts)
            return "hart in use";
    for (unsigned i = 0; i < request->images; i++)
        if (!fits(request->image[i].base, request->image[i].size, request->memory[0].size))
            return "bad image";
    if (request->entry % 4 || !fits(request->entry - request->image[0].base, 4, request->image[0].size))
        return "bad entry";
    return 0;
}

const char *slice_create(const struct slice *request, uint64_t *id)
{
    const char *refusal = check(request);

    if (refusal)
        return refusal;
    /* There are more slots than guest harts, so one is free. */
    for (*id = 0; slices[*id].harts;)
        ++*id;
    slices[*id] = *request;
    return 0;
}

static const char *check_waiting(uint64_t id)
{
    if (id >= HARTS || !slices[id].harts)
        return "no such slice";
    return slices[id].started ? "already started" : 0;
}

const char *slice_start(uint64_t id)
{
    const char *refusal = check_waiting(id);

    if (refusal)
        return refusal;
    slices[id].started = true;
    for (unsigned hart = 1; hart < HARTS; hart++)
        if (slices[id].harts >> hart & 1) {
            assigned[hart] = &slices[id];
            __asm__ volatile("fence" ::: "memory");
            msip[hart] = 1;
        }
    return 0;
}

/* Only a reset undoes a locked entry, so a slice that has started stays. */
const char *slice_delete(uint64_t id)
{
    const char *refusal = check_waiting(id);

    if (!refusal)
        slices[id].harts = 0;
    return refusal;
}

#define SET_RANGE(low, high, range)                                                                          \
    csr_write(pmpaddr##low, (range).base >> 2);                                                              \
    csr_write(pmpaddr##high, ((range).base + (range).size) >> 2)

void guest_main(uint64_t hart)
{
    csr_write(mie, SOFTWARE_INTERRUPT);
    while (!msip[hart])
        __asm__ volatile("wfi");
    msip[hart] = 0;
    __asm__ volatile("fence" ::: "memory");

    const struct slice *slice = assigned[hart];
    /* Unused entries are locked too, or the guest could put them to use. The last denies the rest. */
    uint64_t low = PMP_LOCK * EVERY_ENTRY, high = PMP_LOCK * EVERY_ENTRY | PMP_NAPOT << 56;

    SET_RANGE(0, 1, slice->memory[0]);
    SET_RANGE(2, 3, slice->memory[1]);
    SET_RANGE(4, 5, slice->memory[2]);
    SET_RANGE(6, 7, slice->memory[3]);
    csr_write(pmpaddr15, -1);
    for (unsigned i = 0; i < slice->ranges; i++)
        low |= (PMP_TOR | PMP_RWX) << (16 * i + 8);
    lock_and_enter(hart, slice->memory[0].base + slice->entry, low, high);
}
