// A pool of endpoints.
#include "fixture.h"

static void count_ejection(void *count, const tripword_transition *event) {
    *(int *)count += event->cause == TRIPWORD_CAUSE_EJECTED && strcmp(event->name, "a") == 0;
}

static void check_endpoint(void *count, const tripword_endpoint *endpoint) {
    CHECK_EQ(endpoint->ejected, strcmp(endpoint->name, "a") == 0);
    CHECK_EQ(endpoint->latency_us, 10000);
    CHECK(endpoint->in_flight == 0 && endpoint->state == TRIPWORD_CLOSED);
    ++*(int *)count;
}

TEST(a_pool_ejects_the_endpoint_that_fails_half_its_calls) {
    fixture *f = start(NO_PAIRS);
    tripword_policy *policy = policy_of(NO_PAIRS);
    tripword_pool *pool;
    int ejections = 0, endpoints = 0, calls_to_a = 0;
    OK(tripword_policy_set_clock(policy, f->clock));
    OK(tripword_pool_new("search", PAIRS("a", "b", "c"), 3, policy, &pool));
    OK(tripword_pool_on_transition(pool, count_ejection, &ejections, NULL));
    for (int i = 0; i < 3000; i++) {
        tripword_breaker *chosen;
        tripword_permit permit;
        OK(tripword_pool_acquire(pool, NULL, 0, NULL, &chosen, &permit, NULL));
        advance(f, 10);
        bool fails = text_is(tripword_breaker_name(chosen), "a") && ++calls_to_a % 2 == 0;
        OK(tripword_record(chosen, &permit, fails ? TRIPWORD_FAILURE : TRIPWORD_SUCCESS));
        tripword_breaker_free(chosen);
    }
    OK(tripword_pool_endpoints(pool, check_endpoint, &endpoints));
    CHECK(ejections == 1 && endpoints == 3 && calls_to_a < 50);

    tripword_scrape *scrape = tripword_scrape_new();
    char *page;
    OK(tripword_scrape_pool(scrape, pool));
    OK(tripword_scrape_prometheus(scrape, &page));
    CHECK_HAS(page, "tripword_endpoint_ejected{pool=\"search\",breaker=\"a\"} 1");
    tripword_string_free(page);
    tripword_scrape_free(scrape);
    tripword_pool_free(pool);
    tripword_policy_free(policy);
    stop(f);
}

TEST(a_pool_avoids_then_rejects_and_its_permit_outlives_it) {
    tripword_pool *pool;
    tripword_breaker *chosen, *a, *none;
    tripword_permit permit, empty;
    tripword_rejection why;
    OK(tripword_pool_new("search", PAIRS("a", "b"), 2, NULL, &pool));
    OK(tripword_pool_try_acquire(pool, PAIRS("a"), 1, NULL, &chosen, &permit, NULL));
    CHECK(text_is(tripword_breaker_name(chosen), "b"));
    OK(tripword_pool_set_endpoints(pool, PAIRS("a"), 1));
    OK(tripword_pool_breaker(pool, "a", &a));
    OK(tripword_breaker_force_open(a));
    CHECK_EQ(tripword_pool_acquire(pool, NULL, 0, NULL, &none, &empty, &why), TRIPWORD_REJECTED);
    CHECK(!none && why.reason == TRIPWORD_REASON_NO_ENDPOINT && text_is(why.name, "search"));
    tripword_pool_free(pool);
    OK(tripword_record(chosen, &permit, TRIPWORD_FAILURE));
    tripword_breaker_free(chosen);
    tripword_breaker_free(a);
}

TEST(a_pool_refuses_bad_arguments) {
    tripword_pool *pool;
    tripword_breaker *breaker;
    tripword_permit permit;
    enum { SETTING = TRIPWORD_ERROR_SETTING, ARGUMENT = TRIPWORD_ERROR_ARGUMENT };
    CHECK_ERROR(tripword_pool_new("p", NULL, 0, NULL, &pool), SETTING, "at least one");
    CHECK_ERROR(tripword_pool_new("p", NULL, 1, NULL, &pool), ARGUMENT, "NULL");
    CHECK_ERROR(tripword_pool_new("p", PAIRS("a"), 2, NULL, &pool), ARGUMENT, "NULL");
    CHECK_ERROR(tripword_pool_acquire(NULL, NULL, 0, NULL, &breaker, &permit, NULL), ARGUMENT, "pool");
    OK(tripword_pool_new("p", PAIRS("a"), 1, NULL, &pool));
    CHECK_ERROR(tripword_pool_set_endpoints(pool, PAIRS("b", "b"), 2), SETTING, "twice");
    CHECK_ERROR(tripword_pool_breaker(pool, "b", &breaker), TRIPWORD_ERROR_NOT_FOUND, "\"b\"");
    tripword_pool_free(pool);
}

static tripword_outcome fail_at_a(void *calls_to_a, tripword_text endpoint,
                                  tripword_permit *permit) {
    if (!text_is(endpoint, "a")) return TRIPWORD_SUCCESS;
    ++*(int *)calls_to_a;
    OK(tripword_record_http(permit->breaker, permit, 503, TRIPWORD_NONE));
    return TRIPWORD_SUCCESS;
}

TEST(a_pools_wrapped_call_records_for_the_endpoint_that_it_chose) {
    tripword_policy *policy = policy_of(PAIRS("consecutive_failures", "1", "cool_down", "1h"));
    tripword_pool *pool;
    tripword_breaker *b;
    tripword_rejection why;
    int calls_to_a = 0;
    OK(tripword_pool_new("search", PAIRS("a", "b"), 2, policy, &pool));
    OK(tripword_pool_breaker(pool, "b", &b));
    for (int i = 0; i < 10; i++) OK(tripword_pool_call(pool, fail_at_a, &calls_to_a, NULL));
    CHECK_EQ(snapshot_of(b).successes, 10 - calls_to_a);
    OK(tripword_breaker_force_open(b));
    if (calls_to_a == 0) OK(tripword_pool_call(pool, fail_at_a, &calls_to_a, NULL));
    CHECK_EQ(tripword_pool_call(pool, fail_at_a, &calls_to_a, &why), TRIPWORD_REJECTED);
    CHECK(calls_to_a == 1 && why.reason == TRIPWORD_REASON_NO_ENDPOINT);
    CHECK(text_is(why.name, "search") && strcmp(why.label, "HTTP 503") == 0);
    CHECK_ERROR(tripword_pool_call(pool, NULL, NULL, NULL), TRIPWORD_ERROR_ARGUMENT, "work");
    tripword_breaker_free(b);
    tripword_pool_free(pool);
    tripword_policy_free(policy);
}
