/* Records which blocks of code each core has run. machines/trace.py is the other end. */
#include "plugin.h"

enum { ARGUMENT_FILE, ARGUMENT_SIZE, ARGUMENT_CORES, ARGUMENT_ROOM, ARGUMENTS };
enum { BUCKETS = 1 << 17, NO_REGISTERS = 0 };

/* Time is `news + marks`. It moves only when it must, so running a known block costs a single store. */
static struct header {
    uint32_t news;  /* how often a core has run a block for the first time */
    uint32_t marks; /* only the harness writes this */
    uint32_t blocks;
    uint32_t lost;
} *header;

struct record {
    uint64_t address, end; /* of its first and its last instruction */
    struct visit {
        uint32_t first, last;
    } cores[];
};

static struct record *buckets[BUCKETS];
static uint64_t cores, room;
static bool locked;

#define read_shared(word) __atomic_load_n(&(word), __ATOMIC_ACQUIRE)
#define write_shared(word, value) __atomic_store_n(&(word), (value), __ATOMIC_RELEASE)

static void on_execution(unsigned core, void *block)
{
    if (core >= cores) {
        write_shared(header->lost, true);
        return;
    }
    struct visit *visit = &((struct record *)block)->cores[core];

    if (!visit->first)
        write_shared(visit->first,
                     __atomic_add_fetch(&header->news, 1, __ATOMIC_ACQ_REL) + read_shared(header->marks));
    write_shared(visit->last, read_shared(header->news) + read_shared(header->marks));
}

/* QEMU translates a block again whenever its page is written, so each is looked up first. */
static struct record *record_of(uint64_t address, uint64_t end)
{
    size_t at = (address * 0x9e3779b97f4a7c15 >> 32) % BUCKETS;

    for (; buckets[at]; at = (at + 1) % BUCKETS)
        if (buckets[at]->address == address && buckets[at]->end == end)
            return buckets[at];
    if (header->blocks == room)
        return NULL;
    size_t size = sizeof(struct record) + cores * sizeof(struct visit);
    struct record *record = (struct record *)((uint8_t *)(header + 1) + header->blocks * size);

    record->address = address;
    record->end = end;
    write_shared(header->blocks, header->blocks + 1);
    return buckets[at] = record;
}

static void on_translation(uint64_t id, struct block *block)
{
    uint64_t end = qemu_plugin_insn_vaddr(qemu_plugin_tb_get_insn(block, qemu_plugin_tb_n_insns(block) - 1));

    (void)id;
    while (__atomic_test_and_set(&locked, __ATOMIC_ACQUIRE))
        continue;
    struct record *record = record_of(qemu_plugin_tb_vaddr(block), end);

    __atomic_clear(&locked, __ATOMIC_RELEASE);
    if (record)
        qemu_plugin_register_vcpu_tb_exec_cb(block, on_execution, NO_REGISTERS, record);
    else
        write_shared(header->lost, true);
}

EXPORTED int qemu_plugin_install(uint64_t id, const void *information, int count, char **arguments)
{
    (void)information;
    if (count != ARGUMENTS)
        return -1;
    header = map_file(arguments[ARGUMENT_FILE], arguments[ARGUMENT_SIZE]);
    cores = number(arguments[ARGUMENT_CORES]);
    room = number(arguments[ARGUMENT_ROOM]);
    if (!header || room >= BUCKETS)
        return -1;
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    return 0;
}
