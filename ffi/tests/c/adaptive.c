// The default policy, which learns a streak, a pace and a limit.
#include "fixture.h"

static void check_was_shed(const tripword_rejection *why, tripword_resource resource) {
    CHECK(why->reason == TRIPWORD_REASON_SHED && why->resource == resource);
    CHECK(why->retry_after_ms > 0);
    char *message;
    OK(tripword_rejection_message(why, &message));
    CHECK_HAS(message, "shed");
    tripword_string_free(message);
    tripword_deferral job;
    OK(tripword_defer(NULL, why, TRIPWORD_NONE, 3600 * SECOND, TRIPWORD_NONE, &job));
    OK(tripword_deferral_from_json(job.json, &job));
    CHECK_EQ(job.reason, TRIPWORD_REASON_SHED);
}

TEST(stray_errors_lengthen_the_streak_unless_adaptive_is_off) {
    for (int adaptive = 0; adaptive < 2; adaptive++) {
        tripword_policy *policy = tripword_policy_new();
        OK(tripword_policy_set(policy, "adaptive", adaptive ? "true" : "false"));
        fixture *f = start_with(policy);
        CHECK_EQ(snapshot_of(f->breaker).streak_threshold, 5);
        for (int i = 0; i < 500; i++) {
            report(f->breaker, TRIPWORD_FAILURE, i % 5);
            report(f->breaker, TRIPWORD_SUCCESS, 1);
            advance(f, 10);
        }
        report(f->breaker, TRIPWORD_FAILURE, 5);
        CHECK_EQ(snapshot_of(f->breaker).streak_threshold > 5, adaptive);
        CHECK_EQ(state_of(f->breaker), adaptive ? TRIPWORD_CLOSED : TRIPWORD_OPEN);
        stop(f);
    }
}

TEST(calls_beyond_a_quota_are_shed_by_the_pace) {
    fixture *f = start_with(tripword_policy_new());
    // 1,000 callers a second meet a quota of 100.
    tripword_rejection why = {0};
    int tokens = 0;
    for (int ms = 0; ms < 20 * SECOND; ms++, advance(f, 1)) {
        tokens += ms % 10 == 0 && tokens < 10;
        tripword_permit permit;
        if (tripword_try_acquire(f->breaker, &permit, &why) != TRIPWORD_OK) continue;
        OK(tripword_record_http(f->breaker, &permit, tokens ? 200 : 429, TRIPWORD_NONE));
        tokens -= tokens > 0;
    }
    const tripword_snapshot read = snapshot_of(f->breaker);
    CHECK(50 < read.learned_rate && read.learned_rate < 200);
    CHECK(read.successes > 1600 && read.rejected_for[TRIPWORD_REASON_SHED] > 15000);
    check_was_shed(&why, TRIPWORD_RESOURCE_RATE);

    OK(tripword_breaker_reset(f->breaker));
    CHECK(snapshot_of(f->breaker).learned_rate == TRIPWORD_NONE);
    stop(f);
}

TEST(calls_beyond_a_dependencys_workers_are_shed_by_the_limit) {
    // Ten workers take 20 ms a call, in order. Twice as many calls come, and give up after 200 ms.
    enum { WORKERS = 10, WORK = 20, TIMEOUT = 200, PLACES = TIMEOUT + 1 };
    fixture *f = start_with(tripword_policy_new());
    struct {
        tripword_permit permit;
        int began, ends;
    } calls[PLACES] = {0};
    int free_at[WORKERS] = {0}, sent = 0;
    tripword_rejection why = {0};
    for (int ms = 0; ms < 30 * SECOND; ms++, advance(f, 1)) {
        for (int i = 0; i < PLACES; i++) {
            const bool answered = calls[i].ends == ms;
            if (calls[i].permit.breaker && (answered || calls[i].began + TIMEOUT == ms)) {
                OK(tripword_record(f->breaker, &calls[i].permit,
                                   answered ? TRIPWORD_SUCCESS : TRIPWORD_FAILURE));
            }
        }
        const int place = ms % PLACES;
        if (tripword_try_acquire(f->breaker, &calls[place].permit, &why) != TRIPWORD_OK) continue;
        int *worker = &free_at[sent++ % WORKERS];
        *worker = (*worker > ms ? *worker : ms) + WORK;
        calls[place].began = ms, calls[place].ends = *worker;
    }
    const tripword_snapshot read = snapshot_of(f->breaker);
    CHECK(WORKERS / 2 < read.learned_limit && read.learned_limit < WORKERS * TIMEOUT / WORK);
    CHECK(read.successes > 12000);
    check_was_shed(&why, TRIPWORD_RESOURCE_REQUEST);
    stop(f);
}
