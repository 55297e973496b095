// Faults that other breakers have had, and the rest of the protocol.
#include <time.h>

#include "fixture.h"

typedef struct {
    fixture *f;
    atomic_int reached, rejected;
} herd;

// A slow dependency: it answers only when the whole herd has had its answer.
static tripword_outcome wait_for_herd(void *user_data, tripword_permit *permit) {
    herd *h = user_data;
    CHECK(permit->is_probe);
    h->reached++;
    EVENTUALLY(h->reached + h->rejected == 64);
    return TRIPWORD_SUCCESS;
}

static void *join_herd(void *argument) {
    herd *h = argument;
    tripword_rejection why;
    if (tripword_call(h->f->breaker, wait_for_herd, h, &why) == TRIPWORD_REJECTED) {
        CHECK_EQ(why.reason, TRIPWORD_REASON_PROBING);
        CHECK(0 < why.retry_after_ms && why.retry_after_ms <= COOL_DOWN);
        h->rejected++;
    }
    return NULL;
}

TEST(a_herd_sends_only_the_allowed_probes) {
    herd h = {start(PAIRS("probes", "2")), 0, 0};
    trip(h.f->breaker);
    advance(h.f, COOL_DOWN);
    on_threads(64, join_herd, &h);
    CHECK(h.reached == 2 && h.rejected == 62);
    CHECK_EQ(snapshot_of(h.f->breaker).transitions[TRIPWORD_OPEN][TRIPWORD_HALF_OPEN], 1);
    CHECK_EQ(state_of(h.f->breaker), TRIPWORD_CLOSED);
    stop(h.f);
}

static void *probe_then_be_refused(void *breaker) {
    CHECK(admit(breaker).is_probe);
    CHECK_EQ(refuse(breaker).reason, TRIPWORD_REASON_PROBING);
    return NULL;
}

static void stand_still_while_another_calls(void *breaker, const tripword_transition *event) {
    if (event->new_state == TRIPWORD_HALF_OPEN) on_threads(1, probe_then_be_refused, breaker);
}

TEST(a_thread_stopped_inside_a_transition_blocks_nobody) {
    fixture *f = start(PAIRS("probes", "2"));
    OK(tripword_breaker_on_transition(f->breaker, stand_still_while_another_calls, f->breaker,
                                      NULL));
    trip(f->breaker);
    advance(f, COOL_DOWN);
    CHECK(admit(f->breaker).is_probe);
    CHECK_EQ(snapshot_of(f->breaker).probes_in_flight, 2);
    stop(f);
}

TEST(a_lost_probe_is_replaced_when_its_lease_ends) {
    fixture *f = start(PAIRS("probe_lease", "30s"));
    trip(f->breaker);
    advance(f, COOL_DOWN);
    admit(f->breaker);
    advance(f, 30 * SECOND - 1);
    refuse(f->breaker);
    advance(f, 1);
    report(f->breaker, TRIPWORD_SUCCESS, 1);
    CHECK_EQ(state_of(f->breaker), TRIPWORD_CLOSED);
    stop(f);
}

TEST(an_ignored_probe_gives_its_slot_back) {
    fixture *f = start(NO_PAIRS);
    trip(f->breaker);
    advance(f, COOL_DOWN);
    report(f->breaker, TRIPWORD_IGNORED, 1);
    CHECK_EQ(state_of(f->breaker), TRIPWORD_HALF_OPEN);
    report(f->breaker, TRIPWORD_SUCCESS, 1);
    CHECK_EQ(state_of(f->breaker), TRIPWORD_CLOSED);
    stop(f);
}

TEST(ignored_is_not_success) {
    fixture *f = start(NO_PAIRS);
    report(f->breaker, TRIPWORD_FAILURE, 2);
    report(f->breaker, TRIPWORD_IGNORED, 1);
    report(f->breaker, TRIPWORD_FAILURE, 1);
    CHECK_EQ(state_of(f->breaker), TRIPWORD_OPEN);
    stop(f);
}

TEST(stragglers_do_not_move_the_deadline) {
    fixture *f = start(NO_PAIRS);
    tripword_permit permits[10];
    for (int i = 0; i < 10; i++) permits[i] = admit(f->breaker);
    for (int i = 0; i < 10; i++) {
        if (i == 3) advance(f, 9 * SECOND);
        OK(tripword_record(f->breaker, &permits[i], TRIPWORD_FAILURE));
    }
    CHECK_EQ(f->event_count, 1);
    advance(f, SECOND - 1);
    CHECK_EQ(refuse(f->breaker).retry_after_ms, 1);
    advance(f, 1);
    CHECK(admit(f->breaker).is_probe);
    stop(f);
}

TEST(a_late_success_changes_no_state_and_frees_no_slot) {
    fixture *f = start(NO_PAIRS);
    tripword_permit first = admit(f->breaker), second = admit(f->breaker);
    trip(f->breaker);
    OK(tripword_record(f->breaker, &first, TRIPWORD_SUCCESS));
    CHECK_EQ(state_of(f->breaker), TRIPWORD_OPEN);
    advance(f, COOL_DOWN);
    admit(f->breaker);
    OK(tripword_record(f->breaker, &second, TRIPWORD_SUCCESS));
    CHECK_EQ(refuse(f->breaker).reason, TRIPWORD_REASON_PROBING);
    CHECK_EQ(snapshot_of(f->breaker).successes, 2);
    stop(f);
}

TEST(a_burst_of_cancels_is_harmless) {
    fixture *f = start(NO_PAIRS);
    report(f->breaker, TRIPWORD_FAILURE, 2);
    report(f->breaker, TRIPWORD_ABANDONED, 100);
    CHECK_EQ(state_of(f->breaker), TRIPWORD_CLOSED);
    CHECK_EQ(snapshot_of(f->breaker).abandoned, 100);
    report(f->breaker, TRIPWORD_FAILURE, 1);
    CHECK_EQ(state_of(f->breaker), TRIPWORD_OPEN);
    stop(f);
}

TEST(a_hanging_dependency_opens_though_its_callers_cancel) {
    fixture *f = start(NO_PAIRS);
    for (int i = 0; i < 6; i++) {
        tripword_permit permit = admit(f->breaker);
        advance(f, SECOND);
        OK(tripword_record(f->breaker, &permit, TRIPWORD_ABANDONED));
    }
    CHECK_EQ(state_of(f->breaker), TRIPWORD_OPEN);
    stop(f);
}

TEST(rejections_do_not_move_the_deadline) {
    fixture *f = start(NO_PAIRS);
    trip(f->breaker);
    int64_t opened_at = f->events[0].at_ms;
    for (int waited = 0; waited < COOL_DOWN; waited += 100) {
        tripword_rejection why = refuse(f->breaker);
        CHECK(text_is(why.name, "supplier"));
        CHECK(why.reason == TRIPWORD_REASON_OPEN && why.resource == TRIPWORD_RESOURCE_NONE);
        CHECK_EQ(why.retry_after_ms, COOL_DOWN - waited);
        CHECK_EQ(why.not_before_ms, opened_at + COOL_DOWN);
        advance(f, 100);
    }
    CHECK(admit(f->breaker).is_probe);
    stop(f);
}

static tripword_outcome fail(void *calls, tripword_permit *permit) {
    (void)permit;
    ++*(int *)calls;
    return TRIPWORD_FAILURE;
}

static tripword_outcome call_inner(void *inner, tripword_permit *permit) {
    (void)permit;
    int calls = 0;
    bool rejected = tripword_call(inner, fail, &calls, NULL) == TRIPWORD_REJECTED;
    return rejected ? TRIPWORD_IGNORED : TRIPWORD_FAILURE;
}

TEST(an_outer_breaker_counts_nothing_for_an_open_inner_one) {
    fixture *outer = start(NO_PAIRS), *inner = start(NO_PAIRS);
    trip(inner->breaker);
    for (int i = 0; i < 10; i++)
        OK(tripword_call(outer->breaker, call_inner, inner->breaker, NULL));
    CHECK(snapshot_of(outer->breaker).failures == 0 && snapshot_of(outer->breaker).ignored == 10);
    stop(outer);
    stop(inner);
}

TEST(calls_are_not_serialised) {
    fixture *f = start(NO_PAIRS);
    check_calls_overlap(f->breaker);
    stop(f);
}

TEST(the_tripping_call_runs_once_and_is_not_rejected) {
    fixture *f = start(NO_PAIRS);
    int calls = 0;
    for (int i = 0; i < 3; i++) OK(tripword_call(f->breaker, fail, &calls, NULL));
    CHECK_EQ(tripword_call(f->breaker, fail, &calls, NULL), TRIPWORD_REJECTED);
    CHECK_EQ(calls, 3);
    stop(f);
}

static void reset_when_open(void *breaker, const tripword_transition *event) {
    CHECK(strcmp(event->name, "supplier") == 0);
    CHECK_HAS(event->message, tripword_cause_name(event->cause));
    if (state_of(breaker) == TRIPWORD_OPEN) OK(tripword_breaker_reset(breaker));
}

TEST(a_listener_may_read_and_reset_its_breaker) {
    fixture *f = start(NO_PAIRS);
    OK(tripword_breaker_on_transition(f->breaker, reset_when_open, f->breaker, NULL));
    report(f->breaker, TRIPWORD_FAILURE, 3);
    CHECK_EQ(state_of(f->breaker), TRIPWORD_CLOSED);
    CHECK(f->event_count == 2 && f->events[1].cause == TRIPWORD_CAUSE_MANUAL);
    stop(f);
}

TEST(a_force_holds_until_it_is_lifted) {
    fixture *f = start(NO_PAIRS);
    tripword_permit late = admit(f->breaker);
    trip(f->breaker);
    OK(tripword_breaker_force_open(f->breaker));
    advance(f, 3600 * SECOND);
    OK(tripword_record(f->breaker, &late, TRIPWORD_SUCCESS));
    tripword_rejection why = refuse(f->breaker);
    CHECK_EQ(why.reason, TRIPWORD_REASON_FORCED_OPEN);
    CHECK(why.retry_after_ms == TRIPWORD_NONE && why.not_before_ms == TRIPWORD_NONE);
    OK(tripword_breaker_force_closed(f->breaker));
    report(f->breaker, TRIPWORD_FAILURE, 10);
    CHECK_EQ(state_of(f->breaker), TRIPWORD_FORCED_CLOSED);
    OK(tripword_breaker_reset(f->breaker));
    trip(f->breaker);
    stop(f);
}

#ifdef __linux__
#include <sys/syscall.h>

static atomic_long wall_clock_shift;

// Stands in for the C library's, so that the wall clock moves for this process alone.
int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = (int)syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_REALTIME) now->tv_sec += wall_clock_shift;
    return result;
}

TEST(a_change_of_wall_clock_or_time_zone_moves_no_deadline) {
    const long year = 365L * 24 * 3600;
    fixture *slow = start_named("slow", policy_of(PAIRS("cool_down", "1h")));
    fixture *quick = start_named("quick", policy_of(PAIRS("cool_down", "50ms")));
    trip(slow->breaker);
    report(quick->breaker, TRIPWORD_FAILURE, 3);
    setenv("TZ", "UTC-14", 1);
    tzset();
    wall_clock_shift = year;
    CHECK(refuse(slow->breaker).retry_after_ms <= 3600 * SECOND + 1);
    wall_clock_shift = -year;
    EVENTUALLY(state_of(quick->breaker) == TRIPWORD_HALF_OPEN);
    CHECK(admit(quick->breaker).is_probe);
    CHECK(quick->events[1].at_ms < quick->events[0].at_ms - (year - 3600) * SECOND);
    wall_clock_shift = 0;
    stop(slow);
    stop(quick);
}
#endif

typedef struct {
    const tripword_breaker *breaker;
    int depth;
} recursion;

static void *be_refused(void *breaker) {
    refuse(breaker);
    return NULL;
}

static tripword_outcome recurse(void *user_data, tripword_permit *permit) {
    (void)permit;
    recursion *r = user_data;
    if (++r->depth < 4) OK(tripword_call(r->breaker, recurse, r, NULL));
    on_threads(1, be_refused, (void *)r->breaker);
    return TRIPWORD_SUCCESS;
}

TEST(a_recursive_call_rides_on_its_probe_but_another_thread_does_not) {
    fixture *f = start(NO_PAIRS);
    trip(f->breaker);
    advance(f, COOL_DOWN);
    recursion r = {f->breaker, 0};
    OK(tripword_call(f->breaker, recurse, &r, NULL));
    CHECK(r.depth == 4 && state_of(f->breaker) == TRIPWORD_CLOSED);
    CHECK_EQ(snapshot_of(f->breaker).successes, 1);
    stop(f);
}

TEST(calls_ride_only_between_probe_enter_and_leave) {
    fixture *f = start(NO_PAIRS);
    tripword_permit ordinary = admit(f->breaker);
    tripword_probe *probe;
    OK(tripword_probe_enter(f->breaker, &ordinary, &probe));
    CHECK(probe == NULL);
    trip(f->breaker);
    advance(f, COOL_DOWN);
    tripword_permit permit = admit(f->breaker);
    refuse(f->breaker);
    OK(tripword_probe_enter(f->breaker, &permit, &probe));
    report(f->breaker, TRIPWORD_FAILURE, 1);
    tripword_probe_leave(probe);
    CHECK_EQ(refuse(f->breaker).reason, TRIPWORD_REASON_PROBING);
    stop(f);
}

static tripword_outcome be_throttled(void *breaker, tripword_permit *permit) {
    OK(tripword_record_retry_after(breaker, permit, tripword_http_outcome(429),
                                   tripword_parse_retry_after("120")));
    return TRIPWORD_SUCCESS;
}

TEST(retry_after_lengthens_the_cool_down_and_failed_rounds_double_it) {
    fixture *f = start(PAIRS("max_cool_down", "15s"));
    for (int i = 0; i < 3; i++) OK(tripword_call(f->breaker, be_throttled, f->breaker, NULL));
    CHECK_EQ(snapshot_of(f->breaker).successes, 0);
    CHECK_EQ(snapshot_of(f->breaker).time_left_ms, 120 * SECOND);
    advance(f, 120 * SECOND);
    tripword_permit probe = admit(f->breaker);
    OK(tripword_record_retry_after(f->breaker, &probe, TRIPWORD_FAILURE, TRIPWORD_NONE));
    CHECK_EQ(snapshot_of(f->breaker).time_left_ms, 15 * SECOND);
    CHECK_EQ(snapshot_of(f->breaker).failed_rounds, 1);
    stop(f);
}

TEST(a_permit_shows_its_time_left_and_an_overrun_fails) {
    fixture *f = start(PAIRS("call_timeout", "2s"));
    tripword_permit permit = admit(f->breaker);
    int64_t left;
    advance(f, 500);
    OK(tripword_time_left(f->breaker, &permit, &left));
    CHECK_EQ(left, 1500);
    advance(f, 1500);
    OK(tripword_record(f->breaker, &permit, TRIPWORD_SUCCESS));
    CHECK_EQ(snapshot_of(f->breaker).failures, 1);
    stop(f);
}

TEST(a_dry_run_tallies_rejections_and_lets_them_through) {
    fixture *f = start(PAIRS("dry_run", "true"));
    trip(f->breaker);
    report(f->breaker, TRIPWORD_SUCCESS, 4);
    tripword_snapshot totals = snapshot_of(f->breaker);
    CHECK(totals.state == TRIPWORD_OPEN && totals.rejected == 4 && totals.let_through == 4);
    stop(f);
}

static void *call_often(void *breaker) {
    for (int i = 0; i < 20000; i++) report(breaker, i % 4, 1);
    return NULL;
}

TEST(tallies_are_exact_across_threads_that_come_and_go) {
    fixture *f = start(PAIRS("consecutive_failures", "60000"));
    for (int wave = 0; wave < 3; wave++) on_threads(8, call_often, f->breaker);
    tripword_snapshot totals = snapshot_of(f->breaker);
    CHECK_EQ(totals.admitted, 24 * 20000);
    CHECK(totals.successes == 24 * 5000 && totals.failures == 24 * 5000);
    CHECK(totals.ignored == 24 * 5000 && totals.abandoned == 24 * 5000);
    stop(f);
}
