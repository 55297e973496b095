// Logs and metrics.
#include "fixture.h"

TEST(prometheus_text_has_breakers_and_limits_under_any_name) {
    fixture *f = start_named("a \"b\"\n\\", policy_of(NO_PAIRS));
    tripword_limits *limits = limits_of(NULL, PAIRS("max_requests", "2"));
    report(f->breaker, TRIPWORD_SUCCESS, 7);
    tripword_scrape *scrape = tripword_scrape_new();
    OK(tripword_scrape_breaker(scrape, f->breaker));
    OK(tripword_scrape_limits(scrape, limits));
    char *page;
    OK(tripword_scrape_prometheus(scrape, &page));
    CHECK_HAS(page,
              "{breaker=\"a \\\"b\\\"\\n\\\\\",scope=\"process\",policy_source=\"override\","
              "outcome=\"success\"} 7\n");
    CHECK_HAS(page, "=\"cluster\"");
    tripword_string_free(page);
    OK(tripword_scrape_prometheus(scrape, &page));
    CHECK(!contains(page, "breaker="));
    CHECK_HAS(tripword_prometheus_content_type(), "text/plain; version=0.0.4");
    tripword_string_free(page);
    tripword_scrape_free(scrape);
    tripword_limits_free(limits);
    stop(f);
}

static void keep_failures(void *failures, const tripword_sample *sample) {
    const tripword_label *last = &sample->labels[sample->label_count - 1];
    if (text_is(last->name, "outcome") && text_is(last->value, "failure")) {
        CHECK(sample->is_counter && text_is(sample->labels[0].value, "supplier"));
        *(double *)failures = sample->value;
    }
}

TEST(samples_carry_their_labels) {
    fixture *f = start(NO_PAIRS);
    trip(f->breaker);
    tripword_scrape *scrape = tripword_scrape_new();
    double failures = 0;
    OK(tripword_scrape_breaker(scrape, f->breaker));
    OK(tripword_scrape_samples(scrape, keep_failures, &failures));
    CHECK_EQ(failures, 3);
    tripword_scrape_free(scrape);
    stop(f);
}

static void count_line(void *counts, tripword_log_level level, const char *line) {
    (void)line;
    ((int *)counts)[level]++;
}

static void count_destruction(void *counts) { ((int *)counts)[0]++; }

TEST(a_logger_gets_its_level_and_is_destroyed_when_replaced) {
    int counts[4] = {0};
    OK(tripword_set_log(TRIPWORD_LOG_WARNING, count_line, counts, count_destruction));
    fixture *f = start(NO_PAIRS);
    trip(f->breaker);
    advance(f, COOL_DOWN);
    report(f->breaker, TRIPWORD_SUCCESS, 1);
    CHECK(counts[TRIPWORD_LOG_WARNING] == 2 && counts[TRIPWORD_LOG_INFO] == 0 && counts[0] == 0);
    OK(tripword_set_log(TRIPWORD_LOG_OFF, NULL, NULL, NULL));
    trip(f->breaker);
    CHECK(counts[TRIPWORD_LOG_WARNING] == 2 && counts[0] == 1);
    stop(f);
}

static void reach_a_cancellation_point(void *calls, const tripword_transition *transition) {
    (void)transition;
    pthread_testcancel();
    ++*(int *)calls;
}

static void *trip_with_a_cancel_pending(void *breaker) {
    pthread_cancel(pthread_self());
    trip(breaker);
    return NULL;
}

TEST(a_pending_cancel_waits_for_a_listener) {
    fixture *f = start(NO_PAIRS);
    int calls = 0;
    OK(tripword_breaker_on_transition(f->breaker, reach_a_cancellation_point, &calls, NULL));
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, trip_with_a_cancel_pending, f->breaker), 0);
    CHECK_EQ(pthread_join(thread, NULL), 0);
    CHECK_EQ(calls, 1);
    stop(f);
}
