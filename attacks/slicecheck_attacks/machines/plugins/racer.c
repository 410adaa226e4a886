/* A core that wins every race: it overwrites one word of RAM just after another core's first load of it. */
#include "plugin.h"

/* `address` is 0 again once the word has been written. */
static volatile struct {
    uint64_t address, value, core;
} *race;
static uint8_t *ram;
static uint64_t ram_base, ram_size;

static void on_load(unsigned core, uint32_t access, uint64_t virtual_address, void *unused)
{
    uint64_t word = race->address;

    (void)unused;
    if (!word || core != race->core || word - ram_base > ram_size - sizeof word || qemu_plugin_mem_is_store(access))
        return;
    struct physical *physical = qemu_plugin_get_hwaddr(access, virtual_address);

    if (physical && word - qemu_plugin_hwaddr_phys_addr(physical) < 1u << qemu_plugin_mem_size_shift(access)) {
        *(volatile uint64_t *)(ram + (word - ram_base)) = race->value;
        race->address = 0;
    }
}

static void on_translation(uint64_t id, struct block *block)
{
    (void)id;
    watch_accesses(block, on_load, LOADS);
}

EXPORTED int qemu_plugin_install(uint64_t id, const void *information, int count, char **arguments)
{
    (void)information;
    if (count != COMMON_ARGUMENTS || !(ram = map_ram(arguments)))
        return -1;
    ram_base = number(arguments[ARGUMENT_RAM_BASE]);
    ram_size = number(arguments[ARGUMENT_RAM_SIZE]);
    race = (void *)(ram + number(arguments[ARGUMENT_REGISTERS]) - ram_base);
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    return 0;
}
