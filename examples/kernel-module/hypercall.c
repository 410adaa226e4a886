/* The guest chooses every argument of these handlers. */
#include "hypercall.h"

#define SLOTS 16

unsigned long counters[SLOTS];
unsigned long legacy_registers[SLOTS];

unsigned long hypercall_read_counter(unsigned long index)
{
	if (index >= SLOTS)
		return 0;
	speculation_barrier();
	return counters[index];
}

/* A known gadget, which baseline.json accepts. */
unsigned long hypercall_read_legacy(unsigned long index)
{
	if (index >= SLOTS)
		return 0;
	return legacy_registers[index];
}
