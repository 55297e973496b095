// Labels and throttled calls, under a fixed rule.
#include "fixture.h"

static void check_label_is_shown(const fixture *f, const char *label) {
    const tripword_rejection why = refuse(f->breaker);
    CHECK(strcmp(why.label, label) == 0);
    CHECK(strcmp(f->events[0].label, label) == 0);
    CHECK(strcmp(snapshot_of(f->breaker).last_failure, label) == 0);
    char *message;
    OK(tripword_rejection_message(&why, &message));
    CHECK_HAS(message, label);
    tripword_string_free(message);
}

TEST(the_label_that_opened_the_circuit_is_shown_as_printable_text) {
    static const char *const GIVEN_AND_SHOWN[][2] = {
        {"refused", "refused"}, {NULL, ""}, {"a\r\nb", "a??b"}, {"caf\xe9", "caf\xef\xbf\xbd"}};
    for (int i = 0; i < 4; i++) {
        fixture *f = start(PAIRS("consecutive_failures", "2"));
        CHECK(strcmp(snapshot_of(f->breaker).last_failure, "") == 0);
        tripword_permit first = admit(f->breaker), second = admit(f->breaker);
        OK(tripword_record_labelled(f->breaker, &first, TRIPWORD_FAILURE, "earlier",
                                    TRIPWORD_NONE));
        char *label = GIVEN_AND_SHOWN[i][0] ? strdup(GIVEN_AND_SHOWN[i][0]) : NULL;
        OK(tripword_record_labelled(f->breaker, &second, TRIPWORD_FAILURE, label, TRIPWORD_NONE));
        free(label);
        check_label_is_shown(f, GIVEN_AND_SHOWN[i][1]);
        stop(f);
    }
}

TEST(an_http_status_is_classified_and_labelled) {
    fixture *f = start(NO_PAIRS);
    static const int STATUSES[] = {200, 404, 400, 0, 503, 429};
    for (int i = 0; i < 6; i++) {
        tripword_permit permit = admit(f->breaker);
        OK(tripword_record_http(f->breaker, &permit, STATUSES[i], 60 * SECOND));
    }
    const tripword_snapshot totals = snapshot_of(f->breaker);
    CHECK(totals.successes == 2 && totals.ignored == 1 && totals.failures == 3);
    CHECK_EQ(totals.time_left_ms, 60 * SECOND);
    check_label_is_shown(f, "HTTP 429");
    stop(f);
}

TEST(a_fixed_rule_counts_a_throttled_call_as_a_failure_and_learns_nothing) {
    fixture *f = start(NO_PAIRS);
    report(f->breaker, TRIPWORD_THROTTLED, 3);
    const tripword_snapshot read = snapshot_of(f->breaker);
    CHECK(read.state == TRIPWORD_OPEN && read.failures == 3 && read.streak_threshold == 3);
    CHECK(read.learned_limit == TRIPWORD_NONE && read.learned_rate == TRIPWORD_NONE);
    stop(f);
}
