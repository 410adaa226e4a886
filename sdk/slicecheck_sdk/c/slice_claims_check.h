/* Whether the token format can hold these claims in full. Whether they are true is the verifier's question. */
#ifndef SLICE_CLAIMS_CHECK_H
#define SLICE_CLAIMS_CHECK_H

#include "slice_token.h"

enum { CLAIMS_MAX_PMP_ENTRIES = 64, CLAIMS_MAX_GPI = 15 };

static inline bool name_fits(const char name[SLICE_NAME_SIZE])
{
    size_t size = 0;

    while (size < SLICE_NAME_SIZE - 1 && name[size] >= ' ' && name[size] <= '~')
        size++;
    return size > 0 && name[size] == '\0';
}

static inline bool measurements_fit(const struct slice_measurement *items, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!name_fits(items[i].name))
            return false;
    return count > 0;
}

static inline bool resources_fit(const struct slice_resources *owned)
{
    for (size_t i = 0; i < owned->device_count; i++)
        if (!name_fits(owned->devices[i].name))
            return false;
    /* A DMA range is written under its device, so one without a device would be hidden from the verifier. */
    for (size_t i = 0; i < owned->dma_count; i++)
        if (owned->dma[i].device >= owned->device_count)
            return false;
    return true;
}

static inline bool filter_fits(const struct slice_filter *filter)
{
    switch (filter->kind) {
    case SLICE_FILTER_PMP:
        return filter->pmp.entry_count > 0 && filter->pmp.entry_count <= CLAIMS_MAX_PMP_ENTRIES;
    case SLICE_FILTER_GPT:
        for (size_t i = 0; i < filter->gpt.run_count; i++)
            if (filter->gpt.runs[i].gpi > CLAIMS_MAX_GPI)
                return false;
        return filter->gpt.run_count > 0;
    case SLICE_FILTER_BINDING:
        return true;
    }
    return false;
}

static inline bool platform_claims_fit(const struct slice_platform_claims *claims)
{
    return measurements_fit(claims->firmware, claims->firmware_count) && resources_fit(&claims->management) &&
           claims->pool_count > 0;
}

static inline bool slice_claims_fit(const struct slice_claims *claims)
{
    for (size_t i = 0; i < claims->filter_count; i++)
        if (!filter_fits(&claims->filters[i]))
            return false;
    return claims->filter_count > 0 && claims->live_count > 0 && claims->live_at_creation_count > 0 &&
           measurements_fit(claims->images, claims->image_count) && resources_fit(&claims->resources);
}

#endif
