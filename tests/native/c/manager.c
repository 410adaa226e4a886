/* The manager's calls, over a monitor that answers as it is told and counts how often it is asked. */
#include "manager.h"

#include "driver.h"

extern struct slice_table table;
static enum refusal answer;
static uint64_t plans, starts, stops;

enum refusal monitor_plan(struct slice *slice)
{
    (void)slice;
    plans++;
    return answer;
}

enum refusal monitor_start(struct slice *slice)
{
    starts += slice->state == SLICE_STARTING;
    return answer;
}

enum refusal monitor_stop(struct slice *slice)
{
    stops += slice->state != SLICE_FREE;
    return answer;
}

void call_as_manager(void)
{
    uint64_t call = get_number(), argument = get_number(), id = UINT64_MAX;

    answer = get_number();
    put_number(manager_call(&table, call, argument, &id));
    put_number(id);
}

void show_monitor(void)
{
    put_number(table.slices[0].state);
    put_number(plans);
    put_number(starts);
    put_number(stops);
}
