#include <linux/module.h>

#include "hypercall.h"

EXPORT_SYMBOL_GPL(hypercall_read_counter);
EXPORT_SYMBOL_GPL(hypercall_read_legacy);

MODULE_DESCRIPTION("Hypercall handlers to scan");
MODULE_LICENSE("GPL");
