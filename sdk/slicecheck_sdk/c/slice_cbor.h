/* The little of CBOR (RFC 8949) that the token encoder writes. */
#ifndef SLICE_CBOR_H
#define SLICE_CBOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum cbor_major { CBOR_UINT, CBOR_NEGATIVE, CBOR_BYTES, CBOR_TEXT, CBOR_ARRAY, CBOR_MAP, CBOR_TAG, CBOR_SIMPLE };
enum { CBOR_FALSE = 20, CBOR_TRUE = 21, CBOR_ONE_BYTE_ARGUMENT = 24 };

/* `size` keeps counting past `capacity`, so a writer without room measures what it is given. */
struct cbor {
    uint8_t *out;
    size_t capacity;
    size_t size;
};

static inline void cbor_byte(struct cbor *cbor, uint8_t byte)
{
    if (cbor->size < cbor->capacity)
        cbor->out[cbor->size] = byte;
    cbor->size++;
}

static inline void cbor_raw(struct cbor *cbor, const void *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        cbor_byte(cbor, ((const uint8_t *)data)[i]);
}

static inline void cbor_head(struct cbor *cbor, enum cbor_major major, uint64_t argument)
{
    if (argument < CBOR_ONE_BYTE_ARGUMENT) {
        cbor_byte(cbor, (uint8_t)(major << 5 | argument));
        return;
    }
    unsigned log2_size = argument >> 32 ? 3 : argument >> 16 ? 2 : argument >> 8 ? 1 : 0;
    cbor_byte(cbor, (uint8_t)(major << 5 | (CBOR_ONE_BYTE_ARGUMENT + log2_size)));
    for (unsigned byte = 1u << log2_size; byte--;)
        cbor_byte(cbor, (uint8_t)(argument >> 8 * byte));
}

static inline void cbor_uint(struct cbor *cbor, uint64_t value)
{
    cbor_head(cbor, CBOR_UINT, value);
}

static inline void cbor_key(struct cbor *cbor, int32_t key)
{
    cbor_head(cbor, key < 0 ? CBOR_NEGATIVE : CBOR_UINT, (uint64_t)(key < 0 ? -1 - key : key));
}

static inline void cbor_bool(struct cbor *cbor, bool value)
{
    cbor_head(cbor, CBOR_SIMPLE, value ? CBOR_TRUE : CBOR_FALSE);
}

static inline void cbor_bytes(struct cbor *cbor, const void *data, size_t size)
{
    cbor_head(cbor, CBOR_BYTES, size);
    cbor_raw(cbor, data, size);
}

/* Up to the first NUL, or `limit` bytes. */
static inline void cbor_text(struct cbor *cbor, const char *text, size_t limit)
{
    size_t size = 0;

    while (size < limit && text[size])
        size++;
    cbor_head(cbor, CBOR_TEXT, size);
    cbor_raw(cbor, text, size);
}

static inline void cbor_uints(struct cbor *cbor, const uint64_t *values, size_t count)
{
    cbor_head(cbor, CBOR_ARRAY, count);
    for (size_t i = 0; i < count; i++)
        cbor_uint(cbor, values[i]);
}

#endif
