// Uses of the C API that are timed both beside their peers and beside the C++ header.
#ifndef STEPS_H
#define STEPS_H

#include "harness.h"

// A step is part of its loop, however many loops use it.
#define STEP __attribute__((always_inline)) static inline

// Keeps the compiler from dropping a result.
STEP void use(size_t value) { __asm__ volatile("" : : "r"(value)); }

STEP void succeed(const tripword_breaker *breaker) {
    tripword_permit permit;
    tripword_rejection why;
    if (tripword_acquire(breaker, &permit, &why) != TRIPWORD_OK) abort();
    tripword_record(breaker, &permit, TRIPWORD_SUCCESS);
}

STEP void throttle_then_succeed(const tripword_breaker *breaker) {
    tripword_permit permit;
    tripword_rejection why;
    if (tripword_acquire(breaker, &permit, &why) != TRIPWORD_OK) abort();
    tripword_record_retry_after(breaker, &permit, TRIPWORD_THROTTLED, 1000);
    succeed(breaker);
}

// A dependency that takes one call a millisecond, and throttles the rest.
static inline tripword_outcome answer_by_quota(void) {
    static uint64_t last_ms;
    uint64_t ms = (uint64_t)(now_ns() / 1e6);
    return __atomic_exchange_n(&last_ms, ms, __ATOMIC_RELAXED) == ms ? TRIPWORD_THROTTLED
                                                                     : TRIPWORD_SUCCESS;
}

// Once the pace is learned, nearly every attempt is shed.
STEP void try_over_quota(const tripword_breaker *breaker) {
    tripword_permit permit;
    tripword_rejection why;
    if (tripword_try_acquire(breaker, &permit, &why) == TRIPWORD_OK) {
        tripword_record(breaker, &permit, answer_by_quota());
    }
}

STEP void call_endpoint(const tripword_pool *pool) {
    tripword_breaker *chosen;
    tripword_permit permit;
    tripword_rejection why;
    must(tripword_pool_acquire(pool, NULL, 0, NULL, &chosen, &permit, &why));
    use(tripword_breaker_name(chosen).length);
    tripword_record(chosen, &permit, TRIPWORD_SUCCESS);
    tripword_breaker_free(chosen);
}

STEP void hold_slot(const tripword_limits *limits) {
    tripword_slot slot;
    tripword_rejection why;
    must(tripword_limits_acquire(limits, TRIPWORD_RESOURCE_REQUEST, NULL, &slot, &why));
    tripword_limits_release(limits, &slot);
}

static inline void never_woken(void *user_data) { (void)user_data, abort(); }

STEP void await_free_slot(const tripword_limits *limits) {
    tripword_wait *wait;
    tripword_slot slot;
    tripword_rejection why;
    must(tripword_limits_acquire_async(limits, TRIPWORD_RESOURCE_REQUEST, NULL, never_woken, NULL,
                                       NULL, &wait));
    must(tripword_wait_poll_slot(wait, &slot, &why));
    tripword_wait_free(wait);
    tripword_limits_release(limits, &slot);
}

static inline tripword_breaker *fixed_breaker(void) {
    tripword_policy *policy = tripword_policy_new();
    tripword_breaker *breaker;
    must(tripword_policy_set(policy, "consecutive_failures", "1000"));
    must(tripword_policy_set(policy, "adaptive", "false"));
    must(tripword_breaker_new("bench", policy, &breaker));
    tripword_policy_free(policy);
    return breaker;
}

static inline tripword_breaker *paced_breaker(void) {
    tripword_breaker *breaker;
    must(tripword_breaker_new("bench", NULL, &breaker));
    tripword_snapshot read;
    do {
        try_over_quota(breaker);
        must(tripword_breaker_snapshot(breaker, &read));
    } while (read.rejected_for[TRIPWORD_REASON_SHED] < 1000);
    return breaker;
}

// Calls are watched for a minute after a trip, which outlasts a row.
static inline tripword_breaker *watched_breaker(void) {
    tripword_breaker *breaker;
    tripword_permit permit;
    must(tripword_breaker_new("bench", NULL, &breaker));
    while (tripword_acquire(breaker, &permit, NULL) == TRIPWORD_OK) {
        tripword_record(breaker, &permit, TRIPWORD_FAILURE);
    }
    while (tripword_acquire(breaker, &permit, NULL) != TRIPWORD_OK) sched_yield();
    tripword_record(breaker, &permit, TRIPWORD_SUCCESS);
    tripword_snapshot read;
    must(tripword_breaker_snapshot(breaker, &read));
    if (read.state != TRIPWORD_CLOSED || read.learned_limit < 0) abort();
    return breaker;
}

static inline tripword_pool *pool_of(size_t count) {
    static char text[1000][48];
    const char *names[1000];
    for (size_t i = 0; i < count; i++) {
        snprintf(text[i], sizeof text[i], "http://10.0.0.%zu:9200", i);
        names[i] = text[i];
    }
    tripword_pool *pool;
    must(tripword_pool_new("search", names, count, NULL, &pool));
    return pool;
}

// `store` is NULL in process scope.
static inline tripword_limits *limits_in(const char *scope, const char *store) {
    const char *pairs[][2] = {{"max_requests", "1000"}, {"max_pending_requests", "64"},
                              {"pending_timeout", "1m"}, {"scope", scope}, {"store", store}};
    tripword_limit_keys *keys = tripword_limit_keys_new();
    for (size_t i = 0; i < (store ? 5u : 4u); i++) {
        must(tripword_limit_keys_set(keys, TRIPWORD_PRIORITY_DEFAULT, pairs[i][0], pairs[i][1]));
    }
    tripword_limits *limits;
    must(tripword_limits_new("bench", keys, NULL, &limits));
    tripword_limit_keys_free(keys);
    return limits;
}

#endif
