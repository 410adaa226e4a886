/* Commands that call the token encoder with claims from Python. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "crypto.h"
#include "driver.h"

static struct slice_platform_claims platform;
static struct slice_claims claims;
static uint64_t calls, failing_call;

struct slice_resources get_resources(void)
{
    struct slice_resources owned;

    GET_ARRAY(owned.cores, owned.core_count);
    GET_ARRAY(owned.memory, owned.memory_count);
    GET_ARRAY(owned.devices, owned.device_count);
    GET_ARRAY(owned.dma, owned.dma_count);
    owned.cache_ways = get_number();
    return owned;
}

struct slice_filter *get_filters(size_t *count)
{
    *count = get_number();
    struct slice_filter *filters = malloc(*count * sizeof *filters);

    for (struct slice_filter *filter = filters; filter < filters + *count; filter++) {
        filter->kind = get_number();
        filter->core = get_number();
        if (filter->kind == SLICE_FILTER_PMP) {
            GET_ARRAY(filter->pmp.config, filter->pmp.entry_count);
            GET_ARRAY(filter->pmp.addresses, filter->pmp.entry_count);
            filter->pmp.has_mseccfg = get_number();
            filter->pmp.mseccfg = get_number();
        } else if (filter->kind == SLICE_FILTER_GPT) {
            filter->gpt.gpccr = get_number();
            GET_ARRAY(filter->gpt.runs, filter->gpt.run_count);
            filter->gpt.scr = get_number();
        } else {
            filter->binding.vcpu = get_number();
        }
    }
    return filters;
}

struct slice_platform_claims get_platform_claims(void)
{
    struct slice_platform_claims given = {0};

    given.boot_id = get_exactly(SLICE_BOOT_ID_SIZE);
    given.debug_enabled = get_number();
    given.security_version = get_number();
    GET_ARRAY(given.firmware, given.firmware_count);
    given.management = get_resources();
    GET_ARRAY(given.pool, given.pool_count);
    return given;
}

static void set_platform(void)
{
    platform = get_platform_claims();
    platform.device_key = get_exactly(SLICE_PUBLIC_KEY_SIZE);
    platform.attestation_key = get_exactly(SLICE_PUBLIC_KEY_SIZE);
}

static void set_claims(void)
{
    size_t count;

    claims.challenge = get_exactly(SLICE_CHALLENGE_SIZE);
    claims.id = get_number();
    GET_ARRAY(claims.live, claims.live_count);
    GET_ARRAY(claims.live_at_creation, claims.live_at_creation_count);
    GET_ARRAY(claims.images, claims.image_count);
    claims.entry = get_number();
    GET_ARRAY(claims.device_tree, count);
    if (count == 0)
        claims.device_tree = NULL;
    GET_ARRAY(claims.device_tree_bytes, count);
    claims.resources = get_resources();
    claims.registers = get_exactly(SLICE_REGISTERS * SLICE_DIGEST_SIZE);
    claims.filters = get_filters(&claims.filter_count);
}

static bool sha256(void *key, const uint8_t *data, size_t size, uint8_t digest[SLICE_DIGEST_SIZE])
{
    (void)key;
    /* The sanitizer cannot see into Zig's code. */
    for (size_t i = 0; i < size; i++)
        (void)((const volatile uint8_t *)data)[i];
    crypto_sha256(data, size, digest);
    return ++calls != failing_call;
}

static bool sign(void *key, const uint8_t digest[SLICE_DIGEST_SIZE], uint8_t signature[SLICE_SIGNATURE_SIZE])
{
    /* A signature is slow and deterministic, and the tests try a thousand capacities with the same claims. */
    static uint8_t last_key[KEY_SIZE], last_digest[SLICE_DIGEST_SIZE], last_signature[SLICE_SIGNATURE_SIZE];

    if (memcmp(key, last_key, KEY_SIZE) || memcmp(digest, last_digest, SLICE_DIGEST_SIZE))
        assert(crypto_sign(key, digest, last_signature));
    memcpy(last_key, key, KEY_SIZE);
    memcpy(last_digest, digest, SLICE_DIGEST_SIZE);
    memcpy(signature, last_signature, SLICE_SIGNATURE_SIZE);
    return ++calls != failing_call;
}

static void encode(void)
{
    struct slice_signer signer = {sha256, sign, get_exactly(KEY_SIZE)};
    bool whole_token = get_number();
    size_t part_size, size = 1;
    const uint8_t *part = get_array(1, &part_size);
    size_t capacity = get_number();
    uint8_t *out = capacity ? malloc(capacity) : NULL;

    calls = 0;
    failing_call = get_number();
    put_number(whole_token ? slice_encode_token(part, part_size, &claims, &signer, out, capacity, &size)
                           : slice_encode_platform(&platform, &signer, out, capacity, &size));
    put_bytes(out, size);
    free(out);
}

const struct command ENCODER_COMMANDS[] = {
    {"set_platform", set_platform}, {"set_claims", set_claims}, {"encode", encode}, {NULL, NULL},
};
