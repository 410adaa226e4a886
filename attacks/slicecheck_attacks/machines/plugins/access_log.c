/* Records which cores have loaded from or stored to each page of RAM: a word a page, and a bit a core. */
#include "plugin.h"

enum { PAGE_SHIFT = 12 };

static uint64_t *pages;
static uint64_t ram_base, ram_size;

static void on_access(unsigned core, uint32_t access, uint64_t virtual_address, void *unused)
{
    struct physical *physical = qemu_plugin_get_hwaddr(access, virtual_address);

    (void)unused;
    if (!physical || qemu_plugin_hwaddr_is_io(physical) || core >= MAX_CORES)
        return;
    uint64_t offset = qemu_plugin_hwaddr_phys_addr(physical) - ram_base, bit = UINT64_C(1) << core;

    if (offset < ram_size && !(pages[offset >> PAGE_SHIFT] & bit))
        __atomic_fetch_or(&pages[offset >> PAGE_SHIFT], bit, __ATOMIC_RELAXED);
}

static void on_translation(uint64_t id, struct block *block)
{
    (void)id;
    watch_accesses(block, on_access, LOADS_AND_STORES);
}

EXPORTED int qemu_plugin_install(uint64_t id, const void *information, int count, char **arguments)
{
    uint8_t *ram;

    (void)information;
    if (count != COMMON_ARGUMENTS || !(ram = map_ram(arguments)))
        return -1;
    ram_base = number(arguments[ARGUMENT_RAM_BASE]);
    ram_size = number(arguments[ARGUMENT_RAM_SIZE]);
    pages = (uint64_t *)(ram + number(arguments[ARGUMENT_REGISTERS]) - ram_base);
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    return 0;
}
