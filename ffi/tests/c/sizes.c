// Programs whose structs are shorter or longer than the library's, as with another header.
#include <stddef.h>

#include "fixture.h"

// Room for `size` bytes, then bytes that the library must neither read nor write.
enum { FENCE = 0xA5, FENCE_LENGTH = 1024 };

static void *fenced(size_t size) {
    return memset(malloc(size + FENCE_LENGTH), FENCE, size + FENCE_LENGTH);
}

static void check_fence_and_free(void *room, size_t size) {
    for (size_t i = 0; i < FENCE_LENGTH; i++) CHECK_EQ(((unsigned char *)room)[size + i], FENCE);
    free(room);
}

TEST(a_shorter_snapshot_usage_or_deferral_is_filled_and_not_overrun) {
    fixture *f = start(NO_PAIRS);
    trip(f->breaker);
    size_t size = offsetof(tripword_snapshot, ignored);
    tripword_snapshot *snapshot = fenced(size);
    OK(tripword_breaker_snapshot_sized(f->breaker, snapshot, size));
    CHECK(snapshot->state == TRIPWORD_OPEN && snapshot->failures == 3);
    check_fence_and_free(snapshot, size);

    tripword_limits *limits = limits_of(NULL, PAIRS("max_requests", "7"));
    tripword_usage *usage = fenced(size = offsetof(tripword_usage, remaining));
    OK(tripword_limits_usage_sized(limits, TRIPWORD_RESOURCE_REQUEST, TRIPWORD_PRIORITY_DEFAULT,
                                   usage, size));
    CHECK_EQ(usage->limit, 7);
    check_fence_and_free(usage, size);
    tripword_limits_free(limits);

    const tripword_rejection why = refuse(f->breaker);
    tripword_deferral whole, *job = fenced(size = offsetof(tripword_deferral, json));
    OK(tripword_defer(NULL, &why, TRIPWORD_NONE, SECOND, 0, &whole));
    OK(tripword_defer_sized(NULL, &why, sizeof why, TRIPWORD_NONE, SECOND, 0, job, size));
    CHECK_EQ(job->count, 1);
    job->count = 0;
    OK(tripword_deferral_from_json_sized(whole.json, job, size));
    CHECK_EQ(job->count, 1);
    check_fence_and_free(job, size);
    stop(f);
}

static tripword_outcome never_called(void *user_data, tripword_permit *permit) {
    CHECK(!"called" && user_data && permit);
    return TRIPWORD_IGNORED;
}

TEST(a_shorter_rejection_is_not_overrun_by_any_way_to_be_rejected) {
    tripword_registry *hosts;
    tripword_breaker *breaker, *chosen;
    OK(tripword_registry_new(NULL, NULL, 0, &hosts));
    OK(tripword_registry_get(hosts, "full", &breaker));
    OK(tripword_breaker_force_open(breaker));
    tripword_limits *limits = limits_of(NULL, PAIRS("max_requests", "0"));
    const tripword_resource request = TRIPWORD_RESOURCE_REQUEST;

    const size_t size = offsetof(tripword_rejection, retry_after_ms);
    tripword_rejection *why = fenced(size);
    tripword_permit permit;
    tripword_slot slot;
#define CHECK_REFUSED(call, by) \
    CHECK((memset(why, 0, size), call) == TRIPWORD_REJECTED && text_is(why->name, by))
    CHECK_REFUSED(tripword_acquire_sized(breaker, &permit, why, size), "full");
    CHECK_REFUSED(tripword_try_acquire_sized(breaker, &permit, why, size), "full");
    CHECK_REFUSED(tripword_acquire_with_sized(breaker, NULL, 0, &permit, why, size), "full");
    CHECK_REFUSED(tripword_try_acquire_with_sized(breaker, NULL, 0, &permit, why, size), "full");
    CHECK_REFUSED(tripword_call_sized(breaker, never_called, NULL, why, size), "full");
    CHECK_REFUSED(
        tripword_acquire_any_sized(hosts, PAIRS("full"), 1, NULL, 0, &chosen, &permit, why, size),
        "full");
    CHECK_REFUSED(tripword_limits_acquire_sized(limits, request, NULL, 0, &slot, why, size),
                  "cluster");
    CHECK_REFUSED(tripword_limits_try_acquire_sized(limits, request, NULL, 0, &slot, why, size),
                  "cluster");
    check_fence_and_free(why, size);

    tripword_limits_free(limits);
    tripword_breaker_free(breaker);
    tripword_registry_free(hosts);
}

TEST(fields_that_an_input_lacks_are_not_read) {
    fixture *f = start(NO_PAIRS);
    tripword_attempt *attempt = fenced(0);
    tripword_permit permit;
    OK(tripword_acquire_with_sized(f->breaker, attempt, 0, &permit, NULL, 0));
    OK(tripword_record(f->breaker, &permit, TRIPWORD_SUCCESS));
    free(attempt);

    trip(f->breaker);
    const size_t size = offsetof(tripword_rejection, reason);
    const tripword_rejection whole = refuse(f->breaker);
    tripword_rejection *why = memcpy(fenced(size), &whole, size);
    char *message;
    OK(tripword_rejection_message_sized(why, size, &message));
    CHECK_HAS(message, "supplier");
    tripword_string_free(message);
    free(why);
    stop(f);
}

TEST(fields_that_the_library_lacks_are_zero) {
    fixture *f = start(NO_PAIRS);
    trip(f->breaker);
    struct later {
        tripword_snapshot known;
        uint64_t added;
    } *snapshot = fenced(sizeof *snapshot);
    OK(tripword_breaker_snapshot_sized(f->breaker, &snapshot->known, sizeof *snapshot));
    CHECK(snapshot->known.failures == 3 && snapshot->added == 0);
    check_fence_and_free(snapshot, sizeof *snapshot);
    stop(f);
}
