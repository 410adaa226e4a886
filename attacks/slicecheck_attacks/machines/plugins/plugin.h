/* The few functions of QEMU's TCG plugin interface (version 4) that the plugins use, and what they share. */
#ifndef PLUGIN_H
#define PLUGIN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORTED __attribute__((visibility("default")))
#define MAX_CORES 64

EXPORTED int qemu_plugin_version = 4;

struct block;
struct instruction;
struct physical;
typedef void access_callback(unsigned core, uint32_t access, uint64_t virtual_address, void *data);

void qemu_plugin_register_vcpu_idle_cb(uint64_t id, void (*callback)(uint64_t id, unsigned core));
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*callback)(uint64_t id, struct block *block));
void qemu_plugin_register_vcpu_tb_exec_cb(struct block *block, void (*callback)(unsigned core, void *data),
                                          int flags, void *data);
uint64_t qemu_plugin_tb_vaddr(const struct block *block);
uint64_t qemu_plugin_insn_vaddr(const struct instruction *instruction);
size_t qemu_plugin_tb_n_insns(const struct block *block);
struct instruction *qemu_plugin_tb_get_insn(const struct block *block, size_t index);
void qemu_plugin_register_vcpu_mem_cb(struct instruction *instruction, access_callback *callback, int flags,
                                      int kinds, void *data);
struct physical *qemu_plugin_get_hwaddr(uint32_t access, uint64_t virtual_address);
bool qemu_plugin_hwaddr_is_io(const struct physical *physical);
uint64_t qemu_plugin_hwaddr_phys_addr(const struct physical *physical);
bool qemu_plugin_mem_is_store(uint32_t access);
unsigned qemu_plugin_mem_size_shift(uint32_t access);

/* From the C library, which QEMU has loaded. */
void *mmap(void *address, size_t size, int protection, int flags, int file, long offset);
char *strchr(const char *text, int character);
unsigned long strtoul(const char *text, char **end, int base);

/* Every model's arguments are NAME=NUMBER, and start with these. */
enum { ARGUMENT_RAM_FILE, ARGUMENT_RAM_BASE, ARGUMENT_RAM_SIZE, ARGUMENT_REGISTERS, COMMON_ARGUMENTS };

static inline uint64_t number(const char *argument)
{
    return strtoul(strchr(argument, '=') + 1, NULL, 0);
}

static inline void *map_file(const char *file, const char *size)
{
    enum { READ_WRITE = 3, SHARED = 1 };
    void *memory = mmap(NULL, number(size), READ_WRITE, SHARED, (int)number(file), 0);

    return memory == (void *)-1 ? NULL : memory;
}

/* A model's registers are words of the machine's RAM, so the firmware's filters guard them like any others. */
static inline uint8_t *map_ram(char **arguments)
{
    return map_file(arguments[ARGUMENT_RAM_FILE], arguments[ARGUMENT_RAM_SIZE]);
}

enum { LOADS = 1, LOADS_AND_STORES = 3 };

/* For a callback on translation. */
static inline void watch_accesses(struct block *block, access_callback *callback, int kinds)
{
    for (size_t i = 0; i < qemu_plugin_tb_n_insns(block); i++)
        qemu_plugin_register_vcpu_mem_cb(qemu_plugin_tb_get_insn(block, i), callback, 0, kinds, NULL);
}

#endif
