/*
 * A model of a shared, physically addressed cache: 2 MiB, 16 ways, 64-byte lines, LRU, data accesses only.
 * A core hits in any way, but fills only those in its mask.
 */
#include "plugin.h"

enum { WAYS = 16, SETS = 2048, LINE_SHIFT = 6, HIT_CYCLES = 20, MISS_CYCLES = 200 };

/* Stands in for a core's cycle counter and its flush instruction. It lies in that core's own memory. */
struct port {
    uint64_t cycles;
    uint64_t flush; /* storing an address here evicts its line */
};

static struct line {
    uint64_t tag; /* the line's number plus one, so that zero is empty */
    uint64_t last_use;
} cache[SETS][WAYS];

static bool locks[SETS];
static uint64_t uses[SETS];
static const uint64_t *way_masks; /* one for each core; zero, as after a reset, allows every way */
static uint8_t *ram;
static uint64_t ram_base, port_addresses[MAX_CORES];

static struct line *lock_set(uint64_t number)
{
    while (__atomic_test_and_set(&locks[number % SETS], __ATOMIC_ACQUIRE))
        continue;
    return cache[number % SETS];
}

static void unlock_set(uint64_t number)
{
    __atomic_clear(&locks[number % SETS], __ATOMIC_RELEASE);
}

static struct line *find(struct line *set, uint64_t number)
{
    for (int way = 0; way < WAYS; way++)
        if (set[way].tag == number + 1)
            return &set[way];
    return NULL;
}

static struct line *victim(struct line *set, uint16_t mask)
{
    struct line *oldest = NULL;

    for (int way = 0; way < WAYS; way++)
        if ((!mask || mask >> way & 1) && (!oldest || set[way].last_use < oldest->last_use))
            oldest = &set[way];
    return oldest;
}

static bool touch(unsigned core, uint64_t number)
{
    struct line *set = lock_set(number), *hit = find(set, number);

    *(hit ? hit : victim(set, (uint16_t)way_masks[core])) = (struct line){number + 1, ++uses[number % SETS]};
    unlock_set(number);
    return hit;
}

static void flush(uint64_t number)
{
    struct line *line = find(lock_set(number), number);

    if (line)
        *line = (struct line){0};
    unlock_set(number);
}

static void on_access(unsigned core, uint32_t access, uint64_t virtual_address, void *unused)
{
    struct physical *physical = qemu_plugin_get_hwaddr(access, virtual_address);

    (void)unused;
    if (!physical || qemu_plugin_hwaddr_is_io(physical) || core >= MAX_CORES)
        return;
    uint64_t address = qemu_plugin_hwaddr_phys_addr(physical), port_address = port_addresses[core];
    bool hit = touch(core, address >> LINE_SHIFT);

    if (!port_address)
        return;
    struct port *port = (struct port *)(ram + (port_address - ram_base));

    port->cycles += hit ? HIT_CYCLES : MISS_CYCLES;
    if (address == port_address + offsetof(struct port, flush) && qemu_plugin_mem_is_store(access))
        flush(port->flush >> LINE_SHIFT);
}

static void on_translation(uint64_t id, struct block *block)
{
    (void)id;
    watch_accesses(block, on_access, LOADS_AND_STORES);
}

/* The common arguments are followed by the address of each core's port, or zero. */
EXPORTED int qemu_plugin_install(uint64_t id, const void *information, int count, char **arguments)
{
    (void)information;
    if (count < COMMON_ARGUMENTS || count > COMMON_ARGUMENTS + MAX_CORES || !(ram = map_ram(arguments)))
        return -1;
    ram_base = number(arguments[ARGUMENT_RAM_BASE]);
    way_masks = (const uint64_t *)(ram + number(arguments[ARGUMENT_REGISTERS]) - ram_base);
    for (int core = 0; core < count - COMMON_ARGUMENTS; core++)
        port_addresses[core] = number(arguments[COMMON_ARGUMENTS + core]);
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    return 0;
}
