/* What a bare-metal guest needs to read its layout and get a token. It calls no library function. */
#ifndef SLICE_GUEST_H
#define SLICE_GUEST_H

#include <stdbool.h>
#include <stddef.h>

#include "slice_bus.h"

/* A challenge that starts with one of these binds a public key. */
#define SLICE_RELEASE_TAG "slicecheck/secret-release/v1/tag"
#define SLICE_KEY_TAG "slicecheck/guest-held-key/v1/tag"

struct slice_guest {
    struct slice_bus *bus; /* the loader passes this address in the third argument register */
    /* Called between polls. It may sleep; returning false gives up with SLICE_TIMED_OUT. */
    bool (*wait)(void *context);
    void *context;
};

enum slice_status slice_read_layout(const struct slice_guest *guest, struct slice_layout *layout);

/*
 * For anyone's challenge: one that would vouch for a key is refused with SLICE_BAD_ARGUMENT.
 * SLICE_MAX_TOKEN bytes always suffice. `*size` is the token's size after SLICE_OK or SLICE_NO_ROOM.
 */
enum slice_status slice_get_token(const struct slice_guest *guest,
                                  const uint8_t challenge[SLICE_CHALLENGE_SIZE], uint8_t *token,
                                  size_t capacity, size_t *size);

/* The same without that refusal, for a challenge that the guest made from a key of its own. */
enum slice_status slice_get_own_token(const struct slice_guest *guest,
                                      const uint8_t challenge[SLICE_CHALLENGE_SIZE], uint8_t *token,
                                      size_t capacity, size_t *size);

enum slice_status slice_extend(const struct slice_guest *guest, uint32_t index,
                               const uint8_t digest[SLICE_DIGEST_SIZE]);

#endif
