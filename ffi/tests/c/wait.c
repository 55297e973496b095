// Waits that block no thread, driven by poll(2) on a pipe.
#include <poll.h>

#include "fixture.h"

enum { REQUEST = TRIPWORD_RESOURCE_REQUEST };

// A caller that an event loop serves.
typedef struct {
    int pipe[2];
    tripword_wait *wait;
    tripword_slot slot;
    tripword_rejection why;
} caller;

static void ring(void *user_data) { CHECK_EQ(write(((caller *)user_data)->pipe[1], "", 1), 1); }

static void count(void *counter) { ++*(atomic_int *)counter; }

static bool is_rung(const caller *c, int timeout_ms) {
    char rings[64];
    return poll(&(struct pollfd){c->pipe[0], POLLIN, 0}, 1, timeout_ms) == 1 &&
           read(c->pipe[0], rings, sizeof rings) > 0;
}

static tripword_status poll_slot(caller *c) {
    return tripword_wait_poll_slot(c->wait, &c->slot, &c->why);
}

static tripword_status join_queue(caller *c, const tripword_limits *limits,
                                  const tripword_attempt *attempt) {
    CHECK_EQ(pipe(c->pipe), 0);
    OK(tripword_limits_acquire_async(limits, REQUEST, attempt, ring, c, NULL, &c->wait));
    return poll_slot(c);
}

// Polls only when it is told to, so a lost wake fails the test.
static tripword_status answer_to(caller *c) {
    for (;;) {
        CHECK(is_rung(c, 100 * SECOND));
        tripword_status status = poll_slot(c);
        if (status != TRIPWORD_PENDING) return status;
    }
}

static void leave(caller *c) {
    tripword_wait_free(c->wait);
    close(c->pipe[0]), close(c->pipe[1]);
}

static tripword_limits *one_slot(const tripword_clock *clock, tripword_slot *held) {
    tripword_limits *limits = limits_of(
        clock, PAIRS("max_requests", "1", "max_pending_requests", "3", "pending_timeout", "1h"));
    if (held) OK(tripword_limits_try_acquire(limits, REQUEST, NULL, held, NULL));
    return limits;
}

TEST(waits_are_served_in_order_and_a_cancelled_one_passes_its_slot_on) {
    tripword_limits *limits = one_slot(NULL, NULL);
    caller c[5];
    OK(join_queue(&c[0], limits, NULL));
    for (int i = 1; i <= 3; i++) CHECK_EQ(join_queue(&c[i], limits, NULL), TRIPWORD_PENDING);
    CHECK_EQ(join_queue(&c[4], limits, NULL), TRIPWORD_REJECTED);
    CHECK_EQ(c[4].why.resource, TRIPWORD_RESOURCE_PENDING);
    CHECK(!is_rung(&c[0], 0) && !is_rung(&c[1], 0));

    OK(tripword_limits_release(limits, &c[0].slot));
    CHECK(is_rung(&c[1], 0) && !is_rung(&c[2], 0));
    leave(&c[1]);
    CHECK_EQ(poll_slot(&c[3]), TRIPWORD_PENDING);
    OK(answer_to(&c[2]));
    CHECK_ERROR(poll_slot(&c[2]), TRIPWORD_ERROR_NOT_HELD, "already");
    leave(&c[3]);
    OK(tripword_limits_release(limits, &c[2].slot));

    tripword_usage requests = usage_of(limits, REQUEST);
    tripword_usage pending = usage_of(limits, TRIPWORD_RESOURCE_PENDING);
    CHECK(requests.in_use == 0 && requests.peak == 1 && requests.overflows == 0);
    CHECK(pending.in_use == 0 && pending.peak == 3 && pending.overflows == 1);
    leave(&c[0]), leave(&c[2]), leave(&c[4]);
    tripword_limits_free(limits);
}

TEST(a_wait_times_itself_out) {
    tripword_clock *clock = tripword_clock_new(0);
    tripword_slot held;
    tripword_limits *limits = one_slot(clock, &held);
    caller patient, brief;
    const tripword_attempt retry = {.retry = true, .has_timeout = true, .timeout_ms = SECOND};
    CHECK_EQ(join_queue(&patient, limits, NULL), TRIPWORD_PENDING);
    CHECK_EQ(join_queue(&brief, limits, &retry), TRIPWORD_PENDING);
    CHECK_EQ(usage_of(limits, TRIPWORD_RESOURCE_RETRY).in_use, 1);
    OK(tripword_clock_advance(clock, SECOND));
    CHECK_EQ(answer_to(&brief), TRIPWORD_REJECTED);
    CHECK(brief.why.reason == TRIPWORD_REASON_OVERLOADED && brief.why.resource == REQUEST);
    CHECK_EQ(usage_of(limits, TRIPWORD_RESOURCE_RETRY).in_use, 0);
    OK(tripword_clock_advance(clock, 3600 * SECOND));
    CHECK_EQ(answer_to(&patient), TRIPWORD_REJECTED);
    CHECK_EQ(usage_of(limits, REQUEST).overflows, 2);
    leave(&patient), leave(&brief);
    OK(tripword_limits_release(limits, &held));
    tripword_limits_free(limits);
    tripword_clock_free(clock);
}

TEST(a_wait_for_a_permit_meets_the_state_that_the_breaker_has_by_then) {
    tripword_limits *limits = one_slot(NULL, NULL);
    tripword_policy *policy = policy_of(PAIRS("consecutive_failures", "1"));
    OK(tripword_policy_set_limits(policy, limits));
    fixture *f = start_with(policy);
    tripword_permit permit = admit(f->breaker);
    tripword_rejection why;
    tripword_wait *waits[2];
    atomic_int wakes[2] = {0, 0};
    for (int i = 0; i < 2; i++) {
        OK(tripword_acquire_async(f->breaker, NULL, count, &wakes[i], NULL, &waits[i]));
        CHECK_EQ(tripword_wait_poll_permit(waits[i], NULL, &permit, &why), TRIPWORD_PENDING);
    }
    OK(tripword_record(f->breaker, &permit, TRIPWORD_SUCCESS));
    CHECK(wakes[0] == 1 && wakes[1] == 0);
    OK(tripword_wait_poll_permit(waits[0], NULL, &permit, &why));
    OK(tripword_record(f->breaker, &permit, TRIPWORD_FAILURE));
    CHECK_EQ(wakes[1], 1);
    CHECK_EQ(tripword_wait_poll_permit(waits[1], NULL, &permit, &why), TRIPWORD_REJECTED);
    CHECK_EQ(why.reason, TRIPWORD_REASON_OPEN);
    tripword_snapshot totals = snapshot_of(f->breaker);
    CHECK(totals.admitted == 2 && totals.rejected == 1 && usage_of(limits, REQUEST).in_use == 0);
    tripword_wait_free(waits[0]), tripword_wait_free(waits[1]);
    tripword_limits_free(limits);
    stop(f);
}

// A wake that lasts until the test lets it go.
typedef struct {
    tripword_limits *limits;
    tripword_slot held;
    tripword_wait *wait;
    pthread_t releaser;
    atomic_int entered, may_end, ended, destroyed;
} slow_wake;

static void linger(void *user_data) {
    slow_wake *s = user_data;
    s->entered = 1;
    EVENTUALLY(s->may_end);
    s->ended = 1;
}

static void free_own_wait(void *user_data) {
    slow_wake *s = user_data;
    s->entered = 1;
    tripword_wait_free(s->wait);
    CHECK(!s->destroyed);
}

static void note_destroyed(void *user_data) { ((slow_wake *)user_data)->destroyed++; }

static void *release_held(void *argument) {
    slow_wake *s = argument;
    OK(tripword_limits_release(s->limits, &s->held));
    return NULL;
}

static void wake_on_a_thread(slow_wake *s, tripword_wake wake) {
    s->limits = one_slot(NULL, &s->held);
    OK(tripword_limits_acquire_async(s->limits, REQUEST, NULL, wake, s, note_destroyed, &s->wait));
    CHECK_EQ(tripword_wait_poll_slot(s->wait, &s->held, NULL), TRIPWORD_PENDING);
    CHECK_EQ(pthread_create(&s->releaser, NULL, release_held, s), 0);
    EVENTUALLY(s->entered);
}

static void check_all_is_back(slow_wake *s) {
    CHECK_EQ(pthread_join(s->releaser, NULL), 0);
    CHECK(s->destroyed == 1 && usage_of(s->limits, REQUEST).in_use == 0);
    tripword_limits_free(s->limits);
}

static void *free_and_check(void *argument) {
    slow_wake *s = argument;
    tripword_wait_free(s->wait);
    CHECK(s->ended);
    return NULL;
}

TEST(freeing_a_wait_outwaits_a_wake_that_is_running) {
    slow_wake s = {0};
    wake_on_a_thread(&s, linger);
    pthread_t freer;
    CHECK_EQ(pthread_create(&freer, NULL, free_and_check, &s), 0);
    usleep(50000);
    s.may_end = 1;
    CHECK_EQ(pthread_join(freer, NULL), 0);
    check_all_is_back(&s);
}

static void free_inherited(void *argument) { tripword_wait_free(((slow_wake *)argument)->wait); }

TEST(a_forked_child_does_not_outwait_its_parents_wake) {
    slow_wake s = {0};
    wake_on_a_thread(&s, linger);
    join_child(fork_child(free_inherited, &s));
    s.may_end = 1;
    tripword_wait_free(s.wait);
    check_all_is_back(&s);
}

TEST(a_wake_that_frees_its_own_wait_does_not_wait_for_itself) {
    slow_wake s = {0};
    wake_on_a_thread(&s, free_own_wait);
    check_all_is_back(&s);
}

// Two waits are served at once, and the first one's wake holds the second's up.
static void *make_room(void *limits) {
    tripword_limit_keys *keys = tripword_limit_keys_new();
    OK(tripword_limit_keys_set(keys, TRIPWORD_PRIORITY_DEFAULT, "max_requests", "3"));
    OK(tripword_limits_update(limits, keys));
    tripword_limit_keys_free(keys);
    return NULL;
}

TEST(freeing_a_wait_runs_its_destructor_though_another_thread_is_about_to_wake_it) {
    slow_wake first = {0}, second = {0};
    tripword_limits *limits = one_slot(NULL, &first.held);
    for (int i = 0; i < 2; i++) {
        slow_wake *s = i ? &second : &first;
        OK(tripword_limits_acquire_async(limits, REQUEST, NULL, linger, s, note_destroyed,
                                         &s->wait));
        CHECK_EQ(tripword_wait_poll_slot(s->wait, &s->held, NULL), TRIPWORD_PENDING);
    }
    CHECK_EQ(pthread_create(&first.releaser, NULL, make_room, limits), 0);
    EVENTUALLY(first.entered);
    tripword_wait_free(second.wait);
    CHECK_EQ(second.destroyed, 1);
    first.may_end = 1;
    tripword_wait_free(first.wait);
    OK(tripword_limits_release(limits, &first.held));
    first.limits = limits;
    check_all_is_back(&first);
    CHECK(!second.entered);
}

TEST(a_wait_refuses_bad_arguments_and_loses_nothing) {
    enum { ARGUMENT = TRIPWORD_ERROR_ARGUMENT };
    tripword_limits *limits = one_slot(NULL, NULL);
    tripword_pool *pool;
    tripword_wait *wait;
    tripword_breaker *chosen;
    tripword_permit permit;
    tripword_slot slot;
    atomic_int freed = 0;
    OK(tripword_pool_new("search", PAIRS("a", "b"), 2, NULL, &pool));
    CHECK_ERROR(tripword_acquire_async(NULL, NULL, count, &freed, count, &wait), ARGUMENT,
                "breaker");
    CHECK_ERROR(tripword_limits_acquire_async(limits, REQUEST, NULL, NULL, &freed, count, &wait),
                ARGUMENT, "wake");
    CHECK_ERROR(tripword_limits_acquire_async(limits, 99, NULL, count, &freed, count, &wait),
                ARGUMENT, "resource");
    CHECK_ERROR(tripword_pool_acquire_async(pool, NULL, 0, NULL, count, &freed, count, NULL),
                ARGUMENT, "wait");
    CHECK(freed == 4 && !wait);
    CHECK_ERROR(tripword_wait_poll_slot(NULL, &slot, NULL), ARGUMENT, "wait");

    OK(tripword_limits_acquire_async(limits, REQUEST, NULL, count, &freed, NULL, &wait));
    CHECK_ERROR(tripword_wait_poll_permit(wait, NULL, &permit, NULL), ARGUMENT, "for a slot");
    CHECK_ERROR(tripword_wait_poll_slot(wait, NULL, NULL), ARGUMENT, "slot");
    tripword_wait_free(wait);
    CHECK_EQ(usage_of(limits, REQUEST).peak, 0);

    OK(tripword_pool_acquire_async(pool, PAIRS("a"), 1, NULL, count, &freed, NULL, &wait));
    tripword_pool_free(pool);
    CHECK_ERROR(tripword_wait_poll_slot(wait, &slot, NULL), ARGUMENT, "for a permit");
    CHECK_ERROR(tripword_wait_poll_permit(wait, NULL, &permit, NULL), ARGUMENT, "breaker");
    OK(tripword_wait_poll_permit(wait, &chosen, &permit, NULL));
    tripword_wait_free(wait);
    CHECK(text_is(tripword_breaker_name(chosen), "b"));
    OK(tripword_record(chosen, &permit, TRIPWORD_SUCCESS));
    tripword_breaker_free(chosen);
    tripword_limits_free(limits);
}
