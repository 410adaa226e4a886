/* The slice token encoder, for any slicevisor. It allocates nothing and holds no key. */
#ifndef SLICE_TOKEN_H
#define SLICE_TOKEN_H

#include <stdbool.h>
#include <stddef.h>

#include "slice_bus.h"

#define SLICE_PUBLIC_KEY_SIZE 65 /* an uncompressed P-256 point */
#define SLICE_SIGNATURE_SIZE 64  /* r, then s */
#define SLICE_BOOT_ID_SIZE 32

/* Both callbacks return false on failure. */
struct slice_signer {
    bool (*sha256)(void *context, const uint8_t *data, size_t size, uint8_t digest[SLICE_DIGEST_SIZE]);
    bool (*sign)(void *context, const uint8_t digest[SLICE_DIGEST_SIZE],
                 uint8_t signature[SLICE_SIGNATURE_SIZE]);
    void *context;
};

struct slice_measurement {
    char name[SLICE_NAME_SIZE];
    uint8_t digest[SLICE_DIGEST_SIZE];
    struct slice_range place; /* unused for firmware */
};

struct slice_dma {
    size_t device; /* an index into `devices` */
    struct slice_range reach;
};

struct slice_resources {
    const uint64_t *cores;
    size_t core_count;
    const struct slice_range *memory;
    size_t memory_count;
    const struct slice_device *devices;
    size_t device_count;
    const struct slice_dma *dma;
    size_t dma_count;
    uint64_t cache_ways;
};

enum slice_filter_kind { SLICE_FILTER_PMP, SLICE_FILTER_GPT, SLICE_FILTER_BINDING };

struct slice_gpt_run {
    struct slice_range range;
    uint8_t gpi;
};

/* One core's filter registers, as read back after locking and before any guest instruction. */
struct slice_filter {
    enum slice_filter_kind kind;
    uint64_t core;
    union {
        struct {
            const uint8_t *config;
            const uint64_t *addresses;
            size_t entry_count;
            bool has_mseccfg;
            uint64_t mseccfg;
        } pmp;
        struct {
            uint64_t gpccr;
            uint64_t scr;
            const struct slice_gpt_run *runs;
            size_t run_count;
        } gpt;
        struct {
            uint64_t vcpu;
        } binding;
    };
};

struct slice_platform_claims {
    const uint8_t *device_key;      /* SLICE_PUBLIC_KEY_SIZE bytes; only its digest enters the token */
    const uint8_t *attestation_key; /* SLICE_PUBLIC_KEY_SIZE bytes */
    const uint8_t *boot_id;         /* SLICE_BOOT_ID_SIZE bytes */
    bool debug_enabled;
    uint64_t security_version;
    const struct slice_measurement *firmware;
    size_t firmware_count;
    struct slice_resources management;
    const struct slice_range *pool;
    size_t pool_count;
};

struct slice_claims {
    const uint8_t *challenge; /* SLICE_CHALLENGE_SIZE bytes */
    uint64_t id;
    const uint64_t *live;
    size_t live_count;
    const uint64_t *live_at_creation;
    size_t live_at_creation_count;
    const struct slice_measurement *images;
    size_t image_count;
    uint64_t entry;
    const struct slice_measurement *device_tree; /* NULL if the slice was given none */
    const uint8_t *device_tree_bytes;            /* device_tree->place.size bytes */
    struct slice_resources resources;
    const uint8_t *registers; /* SLICE_REGISTERS digests, one after another */
    const struct slice_filter *filters;
    size_t filter_count;
};

/* The platform part, signed with the device key. Once a boot is enough. */
enum slice_status slice_encode_platform(const struct slice_platform_claims *claims,
                                        const struct slice_signer *device, uint8_t *out, size_t capacity,
                                        size_t *size);

/*
 * A whole token, around a platform part. What is signed is built in `out`, so `out` must be memory that no
 * guest can write: a guest that changed it in time would have its own claims signed.
 */
enum slice_status slice_encode_token(const uint8_t *platform, size_t platform_size,
                                     const struct slice_claims *claims, const struct slice_signer *attester,
                                     uint8_t *out, size_t capacity, size_t *size);

#endif
