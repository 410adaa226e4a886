/*
 * A model of a unit that resets one core, which no board in QEMU has. It applies QEMU's own CPU reset to
 * that core and touches nothing else, so it scrubs nothing and no other core or device notices.
 */
#include "plugin.h"

/* Not part of the plugin interface. A QEMU that is built with modules, as Debian's is, exports them. */
struct cpu;
struct cpu *qemu_get_cpu(int index);
void cpu_reset(struct cpu *cpu);
void async_run_on_cpu(struct cpu *cpu, void (*work)(struct cpu *cpu, uint64_t data), uint64_t data);

/* firmware/riscv/reset_unit.h is the other end. */
static struct {
    uint64_t present;
    uint64_t request; /* a bit for each core; taken when any core next sleeps */
    uint64_t resets[MAX_CORES];
} *unit;

static void reset(struct cpu *cpu, uint64_t core)
{
    cpu_reset(cpu);
    __atomic_fetch_add(&unit->resets[core], 1, __ATOMIC_RELEASE);
}

static void take_request(uint64_t id, unsigned sleeper)
{
    uint64_t request = __atomic_exchange_n(&unit->request, 0, __ATOMIC_ACQUIRE);

    (void)id, (void)sleeper;
    for (int core = 0; request; core++, request >>= 1)
        if (request & 1 && qemu_get_cpu(core))
            async_run_on_cpu(qemu_get_cpu(core), reset, (uint64_t)core);
}

EXPORTED int qemu_plugin_install(uint64_t id, const void *information, int count, char **arguments)
{
    uint8_t *ram = count == COMMON_ARGUMENTS ? map_ram(arguments) : NULL;

    (void)information;
    if (!ram)
        return -1;
    unit = (void *)(ram + number(arguments[ARGUMENT_REGISTERS]) - number(arguments[ARGUMENT_RAM_BASE]));
    unit->present = true;
    qemu_plugin_register_vcpu_idle_cb(id, take_request);
    return 0;
}
