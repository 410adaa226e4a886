#include "slice_token.h"

#include "slice_cbor.h"
#include "slice_claims_check.h"

#define PLATFORM_PROFILE "urn:slicecheck:platform:1"
#define SLICE_PROFILE "urn:slicecheck:slice:1"
#define LITERAL(text) text, sizeof text

enum { TAG_COSE_SIGN1 = 18, TAG_COLLECTION = 399, INSTANCE_ID_RANDOM = 1, DEBUG_ENABLED = 0, DEBUG_DISABLED = 2 };
enum { PART_PLATFORM = -70000, PART_SLICE = -70001, PART_DEVICE_TREE = -70002 };
enum { CLAIM_CHALLENGE = 10, CLAIM_INSTANCE_ID = 256, CLAIM_DEBUG = 263, CLAIM_PROFILE = 265, CLAIM_BOOT_ID = 268 };
enum {
    CLAIM_FIRMWARE = -70010,
    CLAIM_SECURITY_VERSION = -70011,
    CLAIM_MANAGEMENT = -70012,
    CLAIM_POOL = -70013,
    CLAIM_ATTESTATION_KEY = -70014,
    CLAIM_PLATFORM_DIGEST = -70020,
    CLAIM_ID = -70021,
    CLAIM_LIVE = -70022,
    CLAIM_LIVE_AT_CREATION = -70023,
    CLAIM_IMAGES = -70024,
    CLAIM_ENTRY = -70025,
    CLAIM_DEVICE_TREE = -70026,
    CLAIM_RESOURCES = -70027,
    CLAIM_REGISTERS = -70028,
    CLAIM_FILTERS = -70029,
};
enum { MEASURED_NAME = 1, MEASURED_DIGEST, MEASURED_PLACE };
enum { OWNED_CORES = 1, OWNED_MEMORY, OWNED_DEVICES, OWNED_CACHE_WAYS };
enum { DEVICE_NAME = 1, DEVICE_WINDOW, DEVICE_READ_ONLY, DEVICE_DMA, DEVICE_CORE };
enum { FILTER_KIND = 1, FILTER_CORE };
enum { PMP_CONFIG = 3, PMP_ADDRESSES, PMP_MSECCFG };
enum { GPT_GPCCR = 3, GPT_RUNS, GPT_SCR };
enum { BINDING_VCPU = 3 };

static const uint8_t ES256_HEADER[] = {0xa1, 0x01, 0x26};

/* Writes a key and returns the writer, so that a field is one line. */
static struct cbor *at(struct cbor *cbor, int32_t key)
{
    cbor_key(cbor, key);
    return cbor;
}

static void put_range(struct cbor *cbor, struct slice_range range)
{
    cbor_head(cbor, CBOR_ARRAY, 2);
    cbor_uint(cbor, range.base);
    cbor_uint(cbor, range.size);
}

static void put_ranges(struct cbor *cbor, const struct slice_range *ranges, size_t count)
{
    cbor_head(cbor, CBOR_ARRAY, count);
    for (size_t i = 0; i < count; i++)
        put_range(cbor, ranges[i]);
}

static void put_measurement(struct cbor *cbor, const struct slice_measurement *item, bool named, bool placed)
{
    cbor_head(cbor, CBOR_MAP, 1u + named + placed);
    if (named)
        cbor_text(at(cbor, MEASURED_NAME), item->name, SLICE_NAME_SIZE - 1);
    cbor_bytes(at(cbor, MEASURED_DIGEST), item->digest, SLICE_DIGEST_SIZE);
    if (placed)
        put_range(at(cbor, MEASURED_PLACE), item->place);
}

static void put_device(struct cbor *cbor, const struct slice_resources *owned, size_t index)
{
    const struct slice_device *device = &owned->devices[index];
    bool per_core = device->flags & SLICE_DEVICE_PER_CORE;
    size_t dma_count = 0;

    for (size_t i = 0; i < owned->dma_count; i++)
        dma_count += owned->dma[i].device == index;
    cbor_head(cbor, CBOR_MAP, 4u + per_core);
    cbor_text(at(cbor, DEVICE_NAME), device->name, SLICE_NAME_SIZE - 1);
    put_range(at(cbor, DEVICE_WINDOW), device->window);
    cbor_bool(at(cbor, DEVICE_READ_ONLY), device->flags & SLICE_DEVICE_READ_ONLY);
    cbor_head(at(cbor, DEVICE_DMA), CBOR_ARRAY, dma_count);
    for (size_t i = 0; i < owned->dma_count; i++)
        if (owned->dma[i].device == index)
            put_range(cbor, owned->dma[i].reach);
    if (per_core)
        cbor_uint(at(cbor, DEVICE_CORE), device->core);
}

static void put_resources(struct cbor *cbor, const struct slice_resources *owned)
{
    cbor_head(cbor, CBOR_MAP, 4);
    cbor_uints(at(cbor, OWNED_CORES), owned->cores, owned->core_count);
    put_ranges(at(cbor, OWNED_MEMORY), owned->memory, owned->memory_count);
    cbor_head(at(cbor, OWNED_DEVICES), CBOR_ARRAY, owned->device_count);
    for (size_t i = 0; i < owned->device_count; i++)
        put_device(cbor, owned, i);
    cbor_uint(at(cbor, OWNED_CACHE_WAYS), owned->cache_ways);
}

static void begin_filter(struct cbor *cbor, const char *kind, uint64_t core, unsigned further_fields)
{
    cbor_head(cbor, CBOR_MAP, 2 + further_fields);
    cbor_text(at(cbor, FILTER_KIND), kind, SLICE_NAME_SIZE);
    cbor_uint(at(cbor, FILTER_CORE), core);
}

static void put_filter(struct cbor *cbor, const struct slice_filter *filter)
{
    switch (filter->kind) {
    case SLICE_FILTER_PMP:
        begin_filter(cbor, "pmp", filter->core, 2u + filter->pmp.has_mseccfg);
        cbor_bytes(at(cbor, PMP_CONFIG), filter->pmp.config, filter->pmp.entry_count);
        cbor_uints(at(cbor, PMP_ADDRESSES), filter->pmp.addresses, filter->pmp.entry_count);
        if (filter->pmp.has_mseccfg)
            cbor_uint(at(cbor, PMP_MSECCFG), filter->pmp.mseccfg);
        break;
    case SLICE_FILTER_GPT:
        begin_filter(cbor, "gpt", filter->core, 3);
        cbor_uint(at(cbor, GPT_GPCCR), filter->gpt.gpccr);
        cbor_head(at(cbor, GPT_RUNS), CBOR_ARRAY, filter->gpt.run_count);
        for (size_t i = 0; i < filter->gpt.run_count; i++) {
            cbor_head(cbor, CBOR_ARRAY, 3);
            cbor_uint(cbor, filter->gpt.runs[i].range.base);
            cbor_uint(cbor, filter->gpt.runs[i].range.size);
            cbor_uint(cbor, filter->gpt.runs[i].gpi);
        }
        cbor_uint(at(cbor, GPT_SCR), filter->gpt.scr);
        break;
    case SLICE_FILTER_BINDING:
        begin_filter(cbor, "binding", filter->core, 1);
        cbor_uint(at(cbor, BINDING_VCPU), filter->binding.vcpu);
        break;
    }
}

/* One part's claims, and a digest that they refer to: the device key's, or the platform part's. */
struct part {
    const struct slice_platform_claims *platform;
    const struct slice_claims *slice;
    uint8_t digest[SLICE_DIGEST_SIZE];
};

static void put_platform_claims(struct cbor *cbor, const struct slice_platform_claims *claims,
                                const uint8_t *device_key_digest)
{
    cbor_head(cbor, CBOR_MAP, 9);
    cbor_head(at(cbor, CLAIM_INSTANCE_ID), CBOR_BYTES, 1 + SLICE_DIGEST_SIZE);
    cbor_byte(cbor, INSTANCE_ID_RANDOM);
    cbor_raw(cbor, device_key_digest, SLICE_DIGEST_SIZE);
    cbor_uint(at(cbor, CLAIM_DEBUG), claims->debug_enabled ? DEBUG_ENABLED : DEBUG_DISABLED);
    cbor_text(at(cbor, CLAIM_PROFILE), LITERAL(PLATFORM_PROFILE));
    cbor_bytes(at(cbor, CLAIM_BOOT_ID), claims->boot_id, SLICE_BOOT_ID_SIZE);
    cbor_head(at(cbor, CLAIM_FIRMWARE), CBOR_ARRAY, claims->firmware_count);
    for (size_t i = 0; i < claims->firmware_count; i++)
        put_measurement(cbor, &claims->firmware[i], true, false);
    cbor_uint(at(cbor, CLAIM_SECURITY_VERSION), claims->security_version);
    put_resources(at(cbor, CLAIM_MANAGEMENT), &claims->management);
    put_ranges(at(cbor, CLAIM_POOL), claims->pool, claims->pool_count);
    cbor_bytes(at(cbor, CLAIM_ATTESTATION_KEY), claims->attestation_key, SLICE_PUBLIC_KEY_SIZE);
}

static void put_slice_claims(struct cbor *cbor, const struct slice_claims *claims, const uint8_t *platform_digest)
{
    cbor_head(cbor, CBOR_MAP, claims->device_tree ? 12 : 11);
    cbor_bytes(at(cbor, CLAIM_CHALLENGE), claims->challenge, SLICE_CHALLENGE_SIZE);
    cbor_text(at(cbor, CLAIM_PROFILE), LITERAL(SLICE_PROFILE));
    cbor_bytes(at(cbor, CLAIM_PLATFORM_DIGEST), platform_digest, SLICE_DIGEST_SIZE);
    cbor_uint(at(cbor, CLAIM_ID), claims->id);
    cbor_uints(at(cbor, CLAIM_LIVE), claims->live, claims->live_count);
    cbor_uints(at(cbor, CLAIM_LIVE_AT_CREATION), claims->live_at_creation, claims->live_at_creation_count);
    cbor_head(at(cbor, CLAIM_IMAGES), CBOR_ARRAY, claims->image_count);
    for (size_t i = 0; i < claims->image_count; i++)
        put_measurement(cbor, &claims->images[i], true, true);
    cbor_uint(at(cbor, CLAIM_ENTRY), claims->entry);
    if (claims->device_tree)
        put_measurement(at(cbor, CLAIM_DEVICE_TREE), claims->device_tree, false, true);
    put_resources(at(cbor, CLAIM_RESOURCES), &claims->resources);
    cbor_head(at(cbor, CLAIM_REGISTERS), CBOR_ARRAY, SLICE_REGISTERS);
    for (size_t i = 0; i < SLICE_REGISTERS; i++)
        cbor_bytes(cbor, claims->registers + i * SLICE_DIGEST_SIZE, SLICE_DIGEST_SIZE);
    cbor_head(at(cbor, CLAIM_FILTERS), CBOR_ARRAY, claims->filter_count);
    for (size_t i = 0; i < claims->filter_count; i++)
        put_filter(cbor, &claims->filters[i]);
}

static void put_claims(struct cbor *cbor, const struct part *part)
{
    if (part->platform)
        put_platform_claims(cbor, part->platform, part->digest);
    else
        put_slice_claims(cbor, part->slice, part->digest);
}

static void put_payload(struct cbor *cbor, const struct part *part)
{
    struct cbor counter = {NULL, 0, 0};

    put_claims(&counter, part);
    cbor_head(cbor, CBOR_BYTES, counter.size);
    put_claims(cbor, part);
}

static void put_sign1(struct cbor *cbor, const struct part *part, const uint8_t *signature)
{
    cbor_head(cbor, CBOR_TAG, TAG_COSE_SIGN1);
    cbor_head(cbor, CBOR_ARRAY, 4);
    cbor_bytes(cbor, ES256_HEADER, sizeof ES256_HEADER);
    cbor_head(cbor, CBOR_MAP, 0);
    put_payload(cbor, part);
    cbor_bytes(cbor, signature, SLICE_SIGNATURE_SIZE);
}

/* Builds the Sig_structure of RFC 9052 in `scratch`; it is shorter than the part that replaces it. */
static enum slice_status sign(const struct part *part, const struct slice_signer *signer, struct cbor scratch,
                              uint8_t *signature)
{
    uint8_t digest[SLICE_DIGEST_SIZE];

    cbor_head(&scratch, CBOR_ARRAY, 4);
    cbor_text(&scratch, LITERAL("Signature1"));
    cbor_bytes(&scratch, ES256_HEADER, sizeof ES256_HEADER);
    cbor_head(&scratch, CBOR_BYTES, 0);
    put_payload(&scratch, part);
    if (scratch.size > scratch.capacity)
        return SLICE_NO_ROOM;
    if (!signer->sha256(signer->context, scratch.out, scratch.size, digest) ||
        !signer->sign(signer->context, digest, signature))
        return SLICE_CRYPTO_FAILED;
    return SLICE_OK;
}

static enum slice_status finish(const struct cbor *cbor, size_t *size)
{
    if (cbor->size > cbor->capacity)
        return SLICE_NO_ROOM;
    *size = cbor->size;
    return SLICE_OK;
}

enum slice_status slice_encode_platform(const struct slice_platform_claims *claims,
                                        const struct slice_signer *device, uint8_t *out, size_t capacity,
                                        size_t *size)
{
    struct cbor cbor = {out, capacity, 0};
    struct part part;
    uint8_t signature[SLICE_SIGNATURE_SIZE];

    *size = 0;
    if (!platform_claims_fit(claims))
        return SLICE_BAD_ARGUMENT;
    part.platform = claims;
    part.slice = NULL;
    if (!device->sha256(device->context, claims->device_key, SLICE_PUBLIC_KEY_SIZE, part.digest))
        return SLICE_CRYPTO_FAILED;
    enum slice_status status = sign(&part, device, cbor, signature);
    if (status != SLICE_OK)
        return status;
    put_sign1(&cbor, &part, signature);
    return finish(&cbor, size);
}

enum slice_status slice_encode_token(const uint8_t *platform, size_t platform_size,
                                     const struct slice_claims *claims, const struct slice_signer *attester,
                                     uint8_t *out, size_t capacity, size_t *size)
{
    struct cbor cbor = {out, capacity, 0}, counter = {NULL, 0, 0};
    struct part part;
    uint8_t signature[SLICE_SIGNATURE_SIZE];

    *size = 0;
    if (platform_size == 0 || !slice_claims_fit(claims))
        return SLICE_BAD_ARGUMENT;
    part.platform = NULL;
    part.slice = claims;
    if (!attester->sha256(attester->context, platform, platform_size, part.digest))
        return SLICE_CRYPTO_FAILED;
    enum slice_status status = sign(&part, attester, cbor, signature);
    if (status != SLICE_OK)
        return status;
    put_sign1(&counter, &part, signature);

    cbor_head(&cbor, CBOR_TAG, TAG_COLLECTION);
    cbor_head(&cbor, CBOR_MAP, claims->device_tree ? 3 : 2);
    cbor_bytes(at(&cbor, PART_PLATFORM), platform, platform_size);
    cbor_head(at(&cbor, PART_SLICE), CBOR_BYTES, counter.size);
    put_sign1(&cbor, &part, signature);
    if (claims->device_tree)
        cbor_bytes(at(&cbor, PART_DEVICE_TREE), claims->device_tree_bytes, claims->device_tree->place.size);
    return finish(&cbor, size);
}
