/* A slicevisor made of the firmware's common layer, with guests that use the guest library. */
#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "bus.h"
#include "driver.h"
#include "load.h"
#include "slice_guest.h"

struct slice_table table;
static struct keys keys;
static struct attester attester = {.keys = &keys};
static bool signing_fails;

/* Memory that an adversary rewrites just before and just after every hash. */
static uint8_t *contested;
static size_t contested_size;

static void scribble(void)
{
    for (size_t i = 0; i < contested_size; i++)
        contested[i]++;
}

__typeof__(crypto_sha256) __real_crypto_sha256;
__typeof__(crypto_sign) __real_crypto_sign;

void __wrap_crypto_sha256(const void *data, size_t size, uint8_t *digest)
{
    scribble();
    __real_crypto_sha256(data, size, digest);
    scribble();
}

bool __wrap_crypto_sign(const uint8_t *key, const uint8_t *digest, uint8_t *signature)
{
    return !signing_fails && __real_crypto_sign(key, digest, signature);
}

static struct slice *get_slice(void)
{
    struct slice *slice = slices_find(&table, get_number());

    assert(slice);
    return slice;
}

static void *get_address(void)
{
    return (void *)get_number();
}

static void map(void)
{
    void *base = get_address();
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;

    assert(mmap(base, get_number(), PROT_READ | PROT_WRITE, flags, -1, 0) == base);
}

static void write_memory(void)
{
    size_t size;
    void *to = get_address(), *from = get_array(1, &size);

    memcpy(to, from, size);
}

static void read_memory(void)
{
    void *from = get_address();

    put_bytes(from, get_number());
}

static void contest(void)
{
    contested = get_address();
    contested_size = get_number();
}

static void fail_signing(void)
{
    signing_fails = get_number();
}

static void set_pool(void)
{
    table = (struct slice_table){.pool = *(struct pool *)get_exactly(sizeof table.pool)};
}

static void boot(void)
{
    uint8_t *secret = get_exactly(KEY_SIZE);

    attester.claims = get_platform_claims();
    keys_derive(&keys, secret, attester.claims.firmware, attester.claims.firmware_count);
    put_bytes(secret, KEY_SIZE);
}

static void show_keys(void)
{
    put_bytes(keys.device, KEY_SIZE);
    put_bytes(keys.attestation, KEY_SIZE);
}

static void add(void)
{
    struct slice *slice = NULL;

    put_number(slices_add(&table, get_exactly(sizeof(struct slice_request)), &slice));
    put_number(slice ? slice->layout.id : 0);
}

static void remove_slice(void)
{
    struct slice *slice = slices_find(&table, get_number());

    if (slice)
        slices_remove(slice);
    put_number(slice != NULL);
}

static void live(void)
{
    uint64_t ids[MAX_SLICES];

    for (size_t i = 0, count = slices_live(&table, ids); i < count; i++)
        put_number(ids[i]);
}

static void load(void)
{
    struct slice *slice = get_slice();

    load_slice(slice);
    put_bytes(slice->images, slice->request.image_count * sizeof slice->images[0]);
    put_bytes(&slice->device_tree, sizeof slice->device_tree);
    put_bytes(slice->device_tree_bytes, slice->device_tree.place.size);
}

/* Does a platform's part: gives the slice its devices, its filters' read-back and a dirty page for a bus. */
static void open_bus(void)
{
    struct slice *slice = get_slice();
    struct slice_resources given = get_resources();
    size_t filter_count;
    const struct slice_filter *filters = get_filters(&filter_count);

    for (const struct slice_device *each = given.devices; each < given.devices + given.device_count; each++)
        slice_add_device(slice, each->name, each->window, each->flags, each->core);
    memcpy(slice->dma, given.dma, given.dma_count * sizeof *given.dma);
    slice->dma_count = given.dma_count;
    memcpy(slice->filters, filters, filter_count * sizeof *filters);
    slice->bus = memset(malloc(SLICE_BUS_SIZE), 0xee, SLICE_BUS_SIZE);
    bus_open(slice);
    put_number((uintptr_t)slice->bus);
}

static void set_state(void)
{
    struct slice *slice = get_slice();

    slice->state = get_number();
}

/* A faulty slicevisor's bus: it says that it has answered, and writes nothing else. */
static struct slice_bus *blind_bus;

static void answer_blindly(void)
{
    blind_bus = get_address();
}

static void serve(void)
{
    if (blind_bus)
        blind_bus->answered = blind_bus->asked;
    bus_serve(&attester, &table);
}

static bool serve_while_patient(void *polls_left)
{
    if ((*(uint64_t *)polls_left)-- == 0)
        return false;
    serve();
    return true;
}

static struct slice_guest get_guest(void)
{
    static uint64_t polls_left;
    struct slice_guest guest = {get_address(), serve_while_patient, &polls_left};

    polls_left = get_number();
    return guest;
}

static void guest_layout(void)
{
    struct slice_guest guest = get_guest();
    struct slice_layout layout = {0};

    put_number(slice_read_layout(&guest, &layout));
    put_bytes(&layout, sizeof layout);
}

static void guest_token(void)
{
    struct slice_guest guest = get_guest();
    const uint8_t *challenge = get_exactly(SLICE_CHALLENGE_SIZE);
    size_t capacity = get_number(), size = 1;
    uint8_t *token = malloc(capacity);
    enum slice_status status = slice_get_token(&guest, challenge, token, capacity, &size);

    put_number(status);
    put_number(size);
    put_bytes(token, status == SLICE_OK ? size : 0);
}

static void guest_extend(void)
{
    struct slice_guest guest = get_guest();
    uint32_t index = get_number();

    put_number(slice_extend(&guest, index, get_exactly(SLICE_DIGEST_SIZE)));
}

static struct slice_guest shared_guest;
static uint64_t rounds, cores_done;

static bool yield(void *unused)
{
    (void)unused;
    return sched_yield() == 0;
}

static void *extend_own_register(void *index)
{
    const uint8_t digest[SLICE_DIGEST_SIZE] = {(uintptr_t)index};

    for (uint64_t i = 0; i < rounds; i++)
        assert(slice_extend(&shared_guest, (uintptr_t)index, digest) == SLICE_OK);
    __atomic_add_fetch(&cores_done, 1, __ATOMIC_RELEASE);
    return NULL;
}

/* A thread for each register stands for a core of one slice. */
static void extend_at_once(void)
{
    pthread_t core;

    shared_guest = (struct slice_guest){get_address(), yield, NULL};
    rounds = get_number();
    for (uintptr_t index = 0; index < SLICE_REGISTERS; index++)
        assert(pthread_create(&core, NULL, extend_own_register, (void *)index) == 0);
    while (__atomic_load_n(&cores_done, __ATOMIC_ACQUIRE) < SLICE_REGISTERS && yield(NULL))
        serve();
}

const struct command MONITOR_COMMANDS[] = {
    {"map", map}, {"write", write_memory}, {"read", read_memory}, {"contest", contest},
    {"fail_signing", fail_signing}, {"set_pool", set_pool}, {"boot", boot}, {"keys", show_keys},
    {"add", add}, {"remove", remove_slice}, {"live", live}, {"load", load}, {"open_bus", open_bus},
    {"set_state", set_state}, {"serve", serve}, {"guest_layout", guest_layout},
    {"guest_token", guest_token}, {"guest_extend", guest_extend}, {"extend_at_once", extend_at_once},
    {"answer_blindly", answer_blindly}, {"call", call_as_manager}, {"monitor", show_monitor}, {NULL, NULL},
};
