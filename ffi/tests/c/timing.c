// Calls that hang, and streams.
#include "fixture.h"

TEST(calls_that_hang_past_call_timeout_fail_once_when_another_caller_comes) {
    fixture *f = start(PAIRS("call_timeout", "100ms"));
    tripword_permit hung[] = {admit(f->breaker), admit(f->breaker), admit(f->breaker)};
    advance(f, 700);
    const tripword_rejection why = refuse(f->breaker);
    CHECK(why.reason == TRIPWORD_REASON_OPEN && strcmp(why.label, "timeout") == 0);
    for (int i = 0; i < 3; i++) OK(tripword_record(f->breaker, &hung[i], i));
    const tripword_snapshot totals = snapshot_of(f->breaker);
    CHECK(totals.failures == 3 && totals.successes == 0 && totals.ignored == 0);
    stop(f);
}

static int64_t time_left(const tripword_permit *permit) {
    int64_t left;
    OK(tripword_time_left(permit->breaker, permit, &left));
    return left;
}

// Five items 900 ms apart, over each of which the reader takes a minute while others call.
static tripword_outcome read_slowly(void *user_data, tripword_permit *permit) {
    fixture *f = user_data;
    for (int i = 0; i < 5; i++) {
        advance(f, 900);
        CHECK_EQ(time_left(permit), 100);
        OK(tripword_item_arrived(f->breaker, permit));
        advance(f, 60 * SECOND);
        report(f->breaker, TRIPWORD_IGNORED, 1);
        OK(tripword_item_awaited(f->breaker, permit));
    }
    return TRIPWORD_SUCCESS;
}

TEST(a_stream_is_timed_by_its_gaps_and_not_by_its_reader) {
    fixture *f = start(PAIRS("call_timeout", "1s"));
    OK(tripword_call(f->breaker, read_slowly, f, NULL));
    tripword_permit permit = admit(f->breaker);
    OK(tripword_record(f->breaker, &permit, read_slowly(f, &permit)));
    CHECK(snapshot_of(f->breaker).successes == 2 && snapshot_of(f->breaker).failures == 0);
    CHECK_ERROR(tripword_item_arrived(f->breaker, &permit), TRIPWORD_ERROR_NOT_HELD, "recorded");
    stop(f);
}

TEST(one_slow_gap_fails_a_stream) {
    fixture *f = start(PAIRS("slow_call", "1s"));
    tripword_permit permit = admit(f->breaker);
    for (int i = 0; i < 3; i++) {
        advance(f, i == 1 ? SECOND : 1);
        OK(tripword_item_arrived(f->breaker, &permit));
        OK(tripword_item_awaited(f->breaker, &permit));
    }
    OK(tripword_record(f->breaker, &permit, TRIPWORD_SUCCESS));
    CHECK_EQ(snapshot_of(f->breaker).failures, 1);
    stop(f);
}
