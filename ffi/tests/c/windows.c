// The trip rules that look at a window.
#include "fixture.h"

TEST(a_success_can_complete_the_failure_rate) {
    fixture *f =
        start(PAIRS("consecutive_failures", "off", "failure_rate", "0.5", "min_calls", "10"));
    report(f->breaker, TRIPWORD_FAILURE, 9);
    CHECK_EQ(state_of(f->breaker), TRIPWORD_CLOSED);
    report(f->breaker, TRIPWORD_SUCCESS, 1);
    CHECK(f->event_count == 1 && f->events[0].cause == TRIPWORD_CAUSE_FAILURE_RATE);
    stop(f);
}

enum { STEPS = 3000 };

TEST(a_count_window_equals_a_naive_model) {
    static const char *const SIZES[] = {"1", "2", "37"};
    srand48(1);
    for (int s = 0; s < 3; s++) {
        fixture *f = start(PAIRS("consecutive_failures", "off", "failure_rate", "0.75", "min_calls",
                                 SIZES[s], "window_calls", SIZES[s]));
        int size = atoi(SIZES[s]), count = 0;
        bool failed[STEPS];
        for (int step = 0; step < STEPS; step++) {
            advance(f, drand48() < 0.05 ? 3600 * SECOND : 1);
            failed[count] = drand48() < 0.6;
            report(f->breaker, failed[count++] ? TRIPWORD_FAILURE : TRIPWORD_SUCCESS, 1);
            int calls = count < size ? count : size, failures = 0;
            for (int i = count - calls; i < count; i++) failures += failed[i];
            tripword_snapshot now = snapshot_of(f->breaker);
            if (calls == size && 4 * failures >= 3 * calls) {
                CHECK_EQ(now.state, TRIPWORD_OPEN);
                OK(tripword_breaker_reset(f->breaker));
                count = 0;
            } else {
                CHECK_EQ(now.window_calls, calls);
                CHECK_EQ(now.window_failures, failures);
            }
        }
        CHECK(f->event_count > 0);
        stop(f);
    }
}

TEST(a_time_window_keeps_an_outcome_for_its_length_and_at_most_a_tenth_more) {
    fixture *f =
        start(PAIRS("consecutive_failures", "off", "failure_count", "100000", "window", "10s"));
    int64_t failed_at[STEPS], now = 0;
    srand48(2);
    for (int step = 0; step < STEPS; step++) {
        int64_t gap = drand48() < 0.02 ? lrand48() % 100000 : lrand48() % 500;
        advance(f, (uint64_t)gap);
        failed_at[step] = now += gap;
        report(f->breaker, TRIPWORD_FAILURE, 1);
        uint64_t least = 0, most = 0, held = snapshot_of(f->breaker).window_failures;
        for (int i = step; i >= 0 && now - failed_at[i] <= 11 * SECOND; i--) {
            most++;
            least += now - failed_at[i] < 10 * SECOND;
        }
        CHECK(least <= held && held <= most);
    }
    stop(f);
}
