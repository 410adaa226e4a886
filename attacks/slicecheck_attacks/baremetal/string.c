#include "string.h"

#include <stdint.h>

typedef uint64_t __attribute__((may_alias)) word;

void *memcpy(void *to, const void *from, size_t size)
{
    uint8_t *out = to;
    const uint8_t *in = from;

    if (((uintptr_t)out | (uintptr_t)in) % sizeof(word) == 0)
        for (; size >= sizeof(word); size -= sizeof(word), out += sizeof(word), in += sizeof(word))
            *(word *)out = *(const word *)in;
    while (size--)
        *out++ = *in++;
    return to;
}

void *memmove(void *to, const void *from, size_t size)
{
    if ((uintptr_t)to <= (uintptr_t)from)
        return memcpy(to, from, size);
    while (size--)
        ((uint8_t *)to)[size] = ((const uint8_t *)from)[size];
    return to;
}

void *memset(void *to, int byte, size_t size)
{
    enum { WORDS = 8 }; /* a loader zeroes whole slices, and an emulator pays for every branch */
    word pattern = (uint8_t)byte * UINT64_C(0x0101010101010101);
    uint8_t *out = to;

    for (; size && (uintptr_t)out % sizeof(word); size--)
        *out++ = (uint8_t)byte;
    for (; size >= WORDS * sizeof(word); size -= WORDS * sizeof(word), out += WORDS * sizeof(word))
        for (size_t i = 0; i < WORDS; i++)
            ((word *)out)[i] = pattern;
    while (size--)
        *out++ = (uint8_t)byte;
    return to;
}
