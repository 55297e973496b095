// One outage of a supplier, from the first timeout to recovery.
#include "fixture.h"

typedef enum { IN_STOCK = 200, MALFORMED = 400, NO_STOCK = 404, TIMEOUT = 0 } answer;

typedef struct {
    answer next;
    int calls;
} supplier;

static tripword_outcome ask(void *user_data, tripword_permit *permit) {
    (void)permit;
    supplier *s = user_data;
    s->calls++;
    return tripword_http_outcome(s->next);
}

// Whether the caller got the supplier's own answer, and not the fallback.
static bool look_up(const fixture *f, supplier *s, answer next) {
    s->next = next;
    tripword_status status = tripword_call(f->breaker, ask, s, NULL);
    CHECK(status == TRIPWORD_OK || status == TRIPWORD_REJECTED);
    return status == TRIPWORD_OK;
}

static int calls_since(supplier *s) {
    int calls = s->calls;
    s->calls = 0;
    return calls;
}

#define CHECK_AT(f, expected_state, streak)                               \
    do {                                                                  \
        CHECK_EQ(state_of((f)->breaker), expected_state);                 \
        CHECK_EQ(snapshot_of((f)->breaker).consecutive_failures, streak); \
    } while (0)

typedef struct {
    int count;
    tripword_log_level levels[8];
    char lines[8][200];
} log_book;

static void keep_line(void *user_data, tripword_log_level level, const char *line) {
    log_book *book = user_data;
    CHECK(book->count < 8);
    book->levels[book->count] = level;
    snprintf(book->lines[book->count++], sizeof book->lines[0], "%s", line);
}

static void check_logged_with_its_time(const char *line, const tripword_transition *event) {
    char clock_time[32], expected[200];
    time_t seconds = (time_t)(event->at_ms / 1000);
    strftime(clock_time, sizeof clock_time, "%Y-%m-%dT%H:%M:%S", gmtime(&seconds));
    snprintf(expected, sizeof expected, "\"supplier\": %s -> %s (%s) at %s.%03dZ",
             tripword_state_name(event->old_state), tripword_state_name(event->new_state),
             tripword_cause_name(event->cause), clock_time, (int)(event->at_ms % 1000));
    CHECK_HAS(line, expected);
}

TEST(an_outage_from_first_timeout_to_recovery) {
    log_book book = {0};
    OK(tripword_set_log(TRIPWORD_LOG_INFO, keep_line, &book, NULL));
    fixture *f = start(PAIRS("consecutive_failures", "5", "cool_down", "60s", "probes", "2"));
    supplier s = {0};
    int64_t began;
    OK(tripword_clock_read(f->clock, NULL, &began));

    for (int i = 1; i <= 3; i++) {
        CHECK(look_up(f, &s, TIMEOUT));
        CHECK_AT(f, TRIPWORD_CLOSED, i);
    }
    CHECK(look_up(f, &s, IN_STOCK));
    CHECK_AT(f, TRIPWORD_CLOSED, 0);
    for (int i = 1; i <= 5; i++) {
        CHECK(look_up(f, &s, TIMEOUT));
        CHECK_AT(f, i < 5 ? TRIPWORD_CLOSED : TRIPWORD_OPEN, i % 5);
    }
    CHECK_EQ(calls_since(&s), 9);

    for (int i = 0; i < 12; i++) {
        advance(f, 5 * SECOND - 1);
        CHECK(!look_up(f, &s, IN_STOCK));
        CHECK_AT(f, TRIPWORD_OPEN, 0);
        advance(f, 1);
    }
    CHECK_EQ(calls_since(&s), 0);

    CHECK_AT(f, TRIPWORD_HALF_OPEN, 0);
    CHECK(look_up(f, &s, IN_STOCK));
    CHECK_AT(f, TRIPWORD_HALF_OPEN, 0);
    CHECK(look_up(f, &s, TIMEOUT));
    CHECK_AT(f, TRIPWORD_OPEN, 0);
    CHECK_EQ(refuse(f->breaker).retry_after_ms, 60 * SECOND);
    CHECK_EQ(calls_since(&s), 2);

    advance(f, 60 * SECOND - 1);
    CHECK_AT(f, TRIPWORD_OPEN, 0);
    advance(f, 1);
    CHECK(look_up(f, &s, IN_STOCK));
    CHECK_AT(f, TRIPWORD_HALF_OPEN, 0);
    CHECK(look_up(f, &s, IN_STOCK));
    CHECK_AT(f, TRIPWORD_CLOSED, 0);
    CHECK_EQ(calls_since(&s), 2);

    static const struct {
        tripword_state state;
        tripword_cause cause;
        int at_seconds;
    } EVENTS[] = {
        {TRIPWORD_OPEN, TRIPWORD_CAUSE_CONSECUTIVE_FAILURES, 0},
        {TRIPWORD_HALF_OPEN, TRIPWORD_CAUSE_COOL_DOWN_ELAPSED, 60},
        {TRIPWORD_OPEN, TRIPWORD_CAUSE_PROBE_FAILED, 60},
        {TRIPWORD_HALF_OPEN, TRIPWORD_CAUSE_COOL_DOWN_ELAPSED, 120},
        {TRIPWORD_CLOSED, TRIPWORD_CAUSE_PROBES_SUCCEEDED, 120},
    };
    CHECK_EQ(f->event_count, 5);
    CHECK_EQ(book.count, 5);
    for (int i = 0; i < 5; i++) {
        CHECK_EQ(f->events[i].old_state, i ? EVENTS[i - 1].state : TRIPWORD_CLOSED);
        CHECK_EQ(f->events[i].new_state, EVENTS[i].state);
        CHECK_EQ(f->events[i].cause, EVENTS[i].cause);
        CHECK_EQ(f->events[i].at_ms - began, EVENTS[i].at_seconds * SECOND);
        CHECK_EQ(book.levels[i], i % 2 ? TRIPWORD_LOG_INFO : TRIPWORD_LOG_WARNING);
        check_logged_with_its_time(book.lines[i], &f->events[i]);
    }
    CHECK_EQ(f->events[2].failed_rounds, 1);

    tripword_snapshot totals = snapshot_of(f->breaker);
    CHECK(totals.admitted == 13 && totals.successes == 4 && totals.failures == 9);
    CHECK(totals.rejected == 13 && totals.rejected_for[TRIPWORD_REASON_OPEN] == 13);
    CHECK_EQ(totals.transitions[TRIPWORD_OPEN][TRIPWORD_HALF_OPEN], 2);
    CHECK_EQ(totals.transitions[TRIPWORD_HALF_OPEN][TRIPWORD_OPEN], 1);
    stop(f);
}

TEST(a_malformed_request_leaves_the_count_and_no_stock_clears_it) {
    fixture *f = start(NO_PAIRS);
    supplier s = {0};
    CHECK(look_up(f, &s, TIMEOUT) && look_up(f, &s, TIMEOUT) && look_up(f, &s, MALFORMED));
    CHECK_AT(f, TRIPWORD_CLOSED, 2);
    CHECK(look_up(f, &s, NO_STOCK));
    CHECK_AT(f, TRIPWORD_CLOSED, 0);
    stop(f);
}
