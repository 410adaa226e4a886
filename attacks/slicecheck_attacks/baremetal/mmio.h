/* Device registers, by physical address. */
#ifndef BAREMETAL_MMIO_H
#define BAREMETAL_MMIO_H

#include <stdint.h>

#define mmio8(address) (*(volatile uint8_t *)(uintptr_t)(address))
#define mmio16(address) (*(volatile uint16_t *)(uintptr_t)(address))
#define mmio32(address) (*(volatile uint32_t *)(uintptr_t)(address))
#define mmio64(address) (*(volatile uint64_t *)(uintptr_t)(address))

#endif
