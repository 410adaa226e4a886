#include "slice_guest.h"

/* Volatile, so that the compiler does not turn it into a call to memcpy. */
static void copy(volatile void *to, const volatile void *from, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((volatile uint8_t *)to)[i] = ((const volatile uint8_t *)from)[i];
}

static bool is_bus(const struct slice_bus *bus)
{
    return bus && bus->magic == SLICE_BUS_MAGIC && bus->version == SLICE_BUS_VERSION;
}

static bool await_answer(const struct slice_guest *guest)
{
    while (__atomic_load_n(&guest->bus->answered, __ATOMIC_ACQUIRE) != guest->bus->asked)
        if (!guest->wait(guest->context))
            return false;
    return true;
}

static enum slice_status ask(const struct slice_guest *guest, enum slice_operation operation, uint32_t index,
                             const uint8_t *data, size_t data_size)
{
    struct slice_bus *bus = guest->bus;

    /* A request that an earlier caller gave up on may still be in progress. */
    if (!await_answer(guest))
        return SLICE_TIMED_OUT;
    bus->message.operation = operation;
    bus->message.index = index;
    copy(bus->message.data, data, data_size);
    __atomic_store_n(&bus->asked, bus->asked + 1, __ATOMIC_RELEASE);
    return await_answer(guest) ? (enum slice_status)bus->status : SLICE_TIMED_OUT;
}

static enum slice_status lock(const struct slice_guest *guest)
{
    if (!is_bus(guest->bus))
        return SLICE_NO_BUS;
    while (__atomic_exchange_n(&guest->bus->lock, 1, __ATOMIC_ACQUIRE))
        if (!guest->wait(guest->context))
            return SLICE_TIMED_OUT;
    return SLICE_OK;
}

static void unlock(const struct slice_guest *guest)
{
    __atomic_store_n(&guest->bus->lock, 0, __ATOMIC_RELEASE);
}

enum slice_status slice_read_layout(const struct slice_guest *guest, struct slice_layout *layout)
{
    if (!is_bus(guest->bus))
        return SLICE_NO_BUS;
    copy(layout, &guest->bus->layout, sizeof *layout);
    return SLICE_OK;
}

static bool starts_with(const uint8_t *challenge, const char *tag)
{
    while (*tag)
        if (*challenge++ != (uint8_t)*tag++)
            return false;
    return true;
}

enum slice_status slice_get_token(const struct slice_guest *guest,
                                  const uint8_t challenge[SLICE_CHALLENGE_SIZE], uint8_t *token,
                                  size_t capacity, size_t *size)
{
    *size = 0;
    if (starts_with(challenge, SLICE_RELEASE_TAG) || starts_with(challenge, SLICE_KEY_TAG))
        return SLICE_BAD_ARGUMENT;
    return slice_get_own_token(guest, challenge, token, capacity, size);
}

enum slice_status slice_get_own_token(const struct slice_guest *guest,
                                      const uint8_t challenge[SLICE_CHALLENGE_SIZE], uint8_t *token,
                                      size_t capacity, size_t *size)
{
    enum slice_status status = lock(guest);

    *size = 0;
    if (status != SLICE_OK)
        return status;
    status = ask(guest, SLICE_OPERATION_TOKEN, 0, challenge, SLICE_CHALLENGE_SIZE);
    if (status == SLICE_OK) {
        *size = guest->bus->reply_size;
        if (*size > capacity || *size > SLICE_MAX_TOKEN)
            status = SLICE_NO_ROOM;
        else
            copy(token, guest->bus->reply, *size);
    }
    unlock(guest);
    return status;
}

enum slice_status slice_extend(const struct slice_guest *guest, uint32_t index,
                               const uint8_t digest[SLICE_DIGEST_SIZE])
{
    enum slice_status status = lock(guest);

    if (status != SLICE_OK)
        return status;
    status = ask(guest, SLICE_OPERATION_EXTEND, index, digest, SLICE_DIGEST_SIZE);
    unlock(guest);
    return status;
}
