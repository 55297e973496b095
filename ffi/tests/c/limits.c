// Limits, alone and under a breaker.
#include "fixture.h"

enum { REQUEST = TRIPWORD_RESOURCE_REQUEST, PENDING = TRIPWORD_RESOURCE_PENDING };

static fixture *start_limited(const tripword_limits *limits) {
    tripword_policy *policy = policy_of(PAIRS("cool_down", "1h"));
    OK(tripword_policy_set_limits(policy, limits));
    return start_named("supplier", policy);
}

TEST(a_limit_is_a_hard_ceiling_for_its_own_resource_and_priority) {
    tripword_limits *limits = limits_of(NULL, PAIRS("max_connections", "1"));
    const tripword_resource connection = TRIPWORD_RESOURCE_CONNECTION;
    const tripword_attempt urgent = {.priority = TRIPWORD_PRIORITY_HIGH};
    tripword_slot first, second;
    tripword_rejection why;
    OK(tripword_limits_acquire(limits, connection, NULL, &first, NULL));
    CHECK_EQ(tripword_limits_try_acquire(limits, connection, NULL, &second, &why),
             TRIPWORD_REJECTED);
    CHECK(why.reason == TRIPWORD_REASON_OVERLOADED && why.resource == connection);
    char *message;
    OK(tripword_rejection_message(&why, &message));
    CHECK_HAS(message, "\"cluster\" rejected the call: overloaded (no connection slot)");
    tripword_string_free(message);
    CHECK_EQ(tripword_limits_release(limits, &second), TRIPWORD_ERROR_NOT_HELD);
    OK(tripword_limits_try_acquire(limits, connection, &urgent, &second, NULL));
    OK(tripword_limits_release(limits, &second));

    tripword_usage usage = usage_of(limits, connection);
    CHECK(usage.in_use == 1 && usage.limit == 1 && usage.remaining == 0 && usage.overflows == 1);
    CHECK_EQ(usage_of(limits, REQUEST).limit, TRIPWORD_NONE);
    OK(tripword_limits_release(limits, &first));
    CHECK_ERROR(tripword_limits_release(limits, &first), TRIPWORD_ERROR_NOT_HELD, "released");
    CHECK(usage_of(limits, connection).in_use == 0 && usage_of(limits, connection).peak == 1);
    tripword_limits_free(limits);
}

TEST(the_retry_budget_follows_the_traffic_and_a_release_frees_both_slots) {
    tripword_limits *limits = limits_of(NULL, PAIRS("retry_budget_percent", "20"));
    const tripword_attempt retry = {.retry = true};
    tripword_slot slots[64];
    int held = 0;
    while (tripword_limits_try_acquire(limits, REQUEST, &retry, &slots[held], NULL) == 0) held++;
    CHECK_EQ(held, 3);
    tripword_rejection why;
    CHECK_EQ(tripword_limits_try_acquire(limits, REQUEST, &retry, &slots[3], &why),
             TRIPWORD_REJECTED);
    CHECK_EQ(why.resource, TRIPWORD_RESOURCE_RETRY);
    while (held < 50) OK(tripword_limits_acquire(limits, REQUEST, NULL, &slots[held++], NULL));
    CHECK_EQ(usage_of(limits, TRIPWORD_RESOURCE_RETRY).limit, 10);
    OK(tripword_limits_acquire(limits, REQUEST, &retry, &slots[held++], NULL));
    OK(tripword_limits_acquire(limits, TRIPWORD_RESOURCE_RETRY, &retry, &slots[held++], NULL));
    while (held > 0) OK(tripword_limits_release(limits, &slots[--held]));
    CHECK_EQ(usage_of(limits, TRIPWORD_RESOURCE_RETRY).in_use + usage_of(limits, REQUEST).in_use,
             0);
    tripword_limits_free(limits);
}

TEST(limits_change_live_and_keep_their_counts) {
    tripword_limits *limits = limits_of(NULL, PAIRS("max_requests", "1", "max_retries", "7"));
    tripword_slot slot;
    OK(tripword_limits_acquire(limits, REQUEST, NULL, &slot, NULL));
    tripword_limit_keys *keys = tripword_limit_keys_new();
    CHECK_ERROR(tripword_limit_keys_set(keys, 0, "max_requests", "-1"), TRIPWORD_ERROR_SETTING,
                "max_requests");
    OK(tripword_limit_keys_set(keys, TRIPWORD_PRIORITY_DEFAULT, "max_requests", "5"));
    OK(tripword_limits_update(limits, keys));
    CHECK_EQ(usage_of(limits, REQUEST).remaining, 4);
    CHECK_EQ(usage_of(limits, TRIPWORD_RESOURCE_RETRY).limit, 7);
    OK(tripword_limits_replace(limits, keys));
    char *value;
    OK(tripword_limits_get(limits, TRIPWORD_PRIORITY_DEFAULT, "max_retries", &value));
    CHECK(strcmp(value, "off") == 0);
    tripword_string_free(value);
    tripword_limit_keys_free(keys);
    tripword_limits_free(limits);
}

TEST(one_permit_holds_the_slot_and_an_overload_is_no_failure) {
    tripword_limits *limits = limits_of(NULL, PAIRS("max_requests", "1", "max_retries", "0"));
    fixture *f = start_limited(limits);
    tripword_limits_free(limits);
    OK(tripword_breaker_limits(f->breaker, &limits));
    tripword_permit permit = admit(f->breaker), other;
    tripword_rejection why = refuse(f->breaker);
    CHECK(why.reason == TRIPWORD_REASON_OVERLOADED && text_is(why.name, "supplier"));
    OK(tripword_acquire_with(f->breaker, &(tripword_attempt){.priority = TRIPWORD_PRIORITY_HIGH},
                             &other, NULL));
    OK(tripword_record(f->breaker, &other, TRIPWORD_SUCCESS));
    OK(tripword_record(f->breaker, &permit, TRIPWORD_SUCCESS));
    CHECK_EQ(
        tripword_try_acquire_with(f->breaker, &(tripword_attempt){.retry = true}, &other, &why),
        TRIPWORD_REJECTED);
    CHECK_EQ(why.resource, TRIPWORD_RESOURCE_RETRY);
    CHECK(usage_of(limits, REQUEST).in_use == 0 && snapshot_of(f->breaker).failures == 0);
    tripword_limits_free(limits);
    stop(f);
}

typedef struct {
    pthread_t thread;
    const tripword_breaker *breaker;
    tripword_attempt attempt;
    tripword_permit permit;
    tripword_rejection why;
    tripword_status status;
} waiter;

static void *wait_for_turn(void *argument) {
    waiter *w = argument;
    w->status = tripword_acquire_with(w->breaker, &w->attempt, &w->permit, &w->why);
    return NULL;
}

static void enqueue(waiter *w, const tripword_limits *limits) {
    uint64_t before = usage_of(limits, PENDING).in_use;
    CHECK(pthread_create(&w->thread, NULL, wait_for_turn, w) == 0);
    EVENTUALLY(usage_of(limits, PENDING).in_use == before + 1);
}

static tripword_status answer_of(waiter *w) {
    pthread_join(w->thread, NULL);
    return w->status;
}

TEST(waiters_are_served_in_order_time_out_and_meet_the_state_again) {
    tripword_clock *clock = tripword_clock_new(0);
    tripword_limits *limits =
        limits_of(clock, PAIRS("max_requests", "1", "max_pending_requests", "3"));
    fixture *f = start_limited(limits);
    f->clock = clock;
    report(f->breaker, TRIPWORD_FAILURE, 1);
    tripword_permit holder = admit(f->breaker), spare;
    CHECK_EQ(tripword_try_acquire(f->breaker, &spare, NULL), TRIPWORD_REJECTED);

    waiter hasty = {.breaker = f->breaker, .attempt = {.has_timeout = true, .timeout_ms = 100}};
    waiter first = {.breaker = f->breaker}, second = {.breaker = f->breaker};
    enqueue(&hasty, limits);
    enqueue(&first, limits);
    enqueue(&second, limits);
    CHECK_EQ(refuse(f->breaker).resource, PENDING);
    advance(f, 100);
    CHECK(answer_of(&hasty) == TRIPWORD_REJECTED && hasty.why.reason == TRIPWORD_REASON_OVERLOADED);

    OK(tripword_record(f->breaker, &holder, TRIPWORD_FAILURE));
    OK(answer_of(&first));
    OK(tripword_record(f->breaker, &first.permit, TRIPWORD_FAILURE));
    CHECK(answer_of(&second) == TRIPWORD_REJECTED && second.why.reason == TRIPWORD_REASON_OPEN);
    CHECK_EQ(usage_of(limits, REQUEST).in_use + usage_of(limits, PENDING).in_use, 0);
    tripword_limits_free(limits);
    stop(f);
}

static atomic_int holders;

static void *hold_briefly(void *limits) {
    for (int i = 0; i < 500; i++) {
        tripword_slot slot;
        OK(tripword_limits_acquire(limits, REQUEST, NULL, &slot, NULL));
        CHECK(++holders <= 3);
        if (i % 100 == 0) usleep(100);
        holders--;
        OK(tripword_limits_release(limits, &slot));
    }
    return NULL;
}

TEST(threads_never_pass_the_ceiling) {
    tripword_limits *limits = limits_of(
        NULL, PAIRS("max_requests", "3", "max_pending_requests", "16", "pending_timeout", "5m"));
    on_threads(16, hold_briefly, limits);
    CHECK(usage_of(limits, REQUEST).peak <= 3 && usage_of(limits, REQUEST).in_use == 0);
    tripword_limits_free(limits);
}

static void take_a_slot_and_release_the_parents(void *held) {
    tripword_slot *inherited = held, own, third;
    const tripword_limits *limits = inherited->limits;
    OK(tripword_limits_try_acquire(limits, TRIPWORD_RESOURCE_REQUEST, NULL, &own, NULL));
    OK(tripword_limits_release(limits, inherited));
    CHECK_EQ(usage_of(limits, TRIPWORD_RESOURCE_REQUEST).in_use, 1);
    CHECK_EQ(tripword_limits_try_acquire(limits, TRIPWORD_RESOURCE_REQUEST, NULL, &third, NULL),
             TRIPWORD_REJECTED);
}

TEST(a_forked_child_counts_only_its_own_slots) {
    tripword_limits *limits = limits_of(NULL, PAIRS("max_requests", "1"));
    tripword_slot slot;
    OK(tripword_limits_acquire(limits, TRIPWORD_RESOURCE_REQUEST, NULL, &slot, NULL));
    join_child(fork_child(take_a_slot_and_release_the_parents, &slot));
    OK(tripword_limits_release(limits, &slot));
    CHECK_EQ(usage_of(limits, TRIPWORD_RESOURCE_REQUEST).in_use, 0);
    tripword_limits_free(limits);
}
