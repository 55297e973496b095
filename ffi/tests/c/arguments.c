// What C can get wrong gives a code and a message, never a crash.
#include "fixture.h"

#define NO_NULL(call) CHECK_ERROR(call, TRIPWORD_ERROR_ARGUMENT, "is NULL")

static void ignore_event(void *user_data, const tripword_transition *event) {
    (void)user_data, (void)event;
}

static tripword_outcome give(void *outcome, tripword_permit *permit) {
    (void)permit;
    return *(tripword_outcome *)outcome;
}

static void count_free(void *count) { ++*(int *)count; }

TEST(a_null_breaker_argument_is_an_error) {
    fixture *f = start(NO_PAIRS);
    tripword_breaker *b = f->breaker, *made = b;
    tripword_policy *policy = tripword_policy_new();
    tripword_permit held = admit(b), permit;
    tripword_state state;
    tripword_snapshot snapshot;
    tripword_limits *limits;
    tripword_probe *probe;
    int64_t left;
    char *text;
    NO_NULL(tripword_policy_set(NULL, "probes", "1"));
    NO_NULL(tripword_policy_set(policy, NULL, "1"));
    NO_NULL(tripword_policy_set(policy, "probes", NULL));
    NO_NULL(tripword_policy_set_clock(NULL, f->clock));
    NO_NULL(tripword_policy_set_clock(policy, NULL));
    NO_NULL(tripword_policy_set_limits(policy, NULL));
    NO_NULL(tripword_breaker_new(NULL, policy, &made));
    CHECK(made == NULL);
    NO_NULL(tripword_breaker_new("name", policy, NULL));
    NO_NULL(tripword_breaker_state(NULL, &state));
    NO_NULL(tripword_breaker_state(b, NULL));
    NO_NULL(tripword_breaker_snapshot(NULL, &snapshot));
    NO_NULL(tripword_breaker_snapshot(b, NULL));
    NO_NULL(tripword_breaker_get(NULL, "probes", &text));
    NO_NULL(tripword_breaker_get(b, NULL, &text));
    NO_NULL(tripword_breaker_get(b, "probes", NULL));
    NO_NULL(tripword_breaker_limits(NULL, &limits));
    NO_NULL(tripword_breaker_limits(b, NULL));
    NO_NULL(tripword_breaker_update(NULL, policy));
    NO_NULL(tripword_breaker_update(b, NULL));
    NO_NULL(tripword_breaker_force_open(NULL));
    NO_NULL(tripword_breaker_force_closed(NULL));
    NO_NULL(tripword_breaker_reset(NULL));
    NO_NULL(tripword_view_end_call(NULL, TRIPWORD_SUCCESS));
    NO_NULL(tripword_record_labelled(NULL, &held, TRIPWORD_FAILURE, "refused", TRIPWORD_NONE));
    NO_NULL(tripword_record_http(b, NULL, 503, TRIPWORD_NONE));
    NO_NULL(tripword_item_arrived(NULL, &held));
    NO_NULL(tripword_item_awaited(b, NULL));
    NO_NULL(tripword_breaker_flush(NULL));
    NO_NULL(tripword_acquire(NULL, &permit, NULL));
    NO_NULL(tripword_acquire(b, NULL, NULL));
    NO_NULL(tripword_try_acquire(NULL, &permit, NULL));
    NO_NULL(tripword_try_acquire(b, NULL, NULL));
    NO_NULL(tripword_acquire_with(NULL, NULL, &permit, NULL));
    NO_NULL(tripword_try_acquire_with(b, NULL, NULL, NULL));
    NO_NULL(tripword_record(NULL, &held, TRIPWORD_SUCCESS));
    NO_NULL(tripword_record(NULL, &permit, TRIPWORD_SUCCESS));
    NO_NULL(tripword_record(b, NULL, TRIPWORD_SUCCESS));
    NO_NULL(tripword_record_retry_after(b, NULL, TRIPWORD_FAILURE, 1));
    NO_NULL(tripword_time_left(NULL, &held, &left));
    NO_NULL(tripword_time_left(b, NULL, &left));
    NO_NULL(tripword_time_left(b, &held, NULL));
    NO_NULL(tripword_call(NULL, give, NULL, NULL));
    NO_NULL(tripword_call(b, NULL, NULL, NULL));
    NO_NULL(tripword_probe_enter(NULL, &held, &probe));
    NO_NULL(tripword_probe_enter(b, NULL, &probe));
    NO_NULL(tripword_probe_enter(b, &held, NULL));
    NO_NULL(tripword_rejection_message(NULL, &text));
    NO_NULL(tripword_clock_advance(NULL, 1));
    NO_NULL(tripword_clock_read(NULL, &left, &left));
    CHECK_EQ(snapshot_of(b).admitted, 1);
    OK(tripword_record(b, &held, TRIPWORD_SUCCESS));
    tripword_policy_free(policy);
    stop(f);
}

TEST(a_null_limits_registry_or_scrape_argument_is_an_error) {
    tripword_limit_keys *keys = tripword_limit_keys_new();
    tripword_limits *limits = limits_of(NULL, NO_PAIRS), *other;
    tripword_scrape *scrape = tripword_scrape_new();
    tripword_registry *registry;
    OK(tripword_registry_new(NULL, NULL, 0, &registry));
    tripword_breaker *breaker;
    tripword_permit permit;
    tripword_slot slot = {0};
    tripword_usage usage;
    const char *names[] = {"a", NULL};
    char *text;
    NO_NULL(tripword_limit_keys_set(NULL, 0, "max_requests", "1"));
    NO_NULL(tripword_limit_keys_set(keys, 0, NULL, "1"));
    NO_NULL(tripword_limits_new(NULL, keys, NULL, &other));
    NO_NULL(tripword_limits_new("name", keys, NULL, NULL));
    NO_NULL(tripword_limits_update(NULL, keys));
    NO_NULL(tripword_limits_replace(limits, NULL));
    NO_NULL(tripword_limits_get(NULL, 0, "max_requests", &text));
    NO_NULL(tripword_limits_usage(NULL, 0, 0, &usage));
    NO_NULL(tripword_limits_usage(limits, 0, 0, NULL));
    NO_NULL(tripword_limits_acquire(NULL, 0, NULL, &slot, NULL));
    NO_NULL(tripword_limits_try_acquire(limits, 0, NULL, NULL, NULL));
    NO_NULL(tripword_limits_release(NULL, &slot));
    NO_NULL(tripword_limits_release(limits, NULL));
    NO_NULL(tripword_registry_new(NULL, NULL, 0, NULL));
    NO_NULL(tripword_registry_get(NULL, "a", &breaker));
    NO_NULL(tripword_registry_get(registry, NULL, &breaker));
    NO_NULL(tripword_registry_get(registry, "a", NULL));
    NO_NULL(tripword_registry_find(NULL, "a", &breaker));
    NO_NULL(tripword_registry_limits(registry, NULL, &other));
    NO_NULL(tripword_registry_snapshots(registry, NULL, NULL));
    NO_NULL(tripword_registry_on_transition(NULL, ignore_event, NULL, NULL));
    NO_NULL(tripword_registry_reload(NULL));
    NO_NULL(tripword_acquire_any(NULL, names, 1, NULL, &breaker, &permit, NULL));
    NO_NULL(tripword_acquire_any(registry, NULL, 1, NULL, &breaker, &permit, NULL));
    NO_NULL(tripword_acquire_any(registry, names, 2, NULL, &breaker, &permit, NULL));
    NO_NULL(tripword_acquire_any(registry, names, 1, NULL, NULL, &permit, NULL));
    NO_NULL(tripword_acquire_any(registry, names, 1, NULL, &breaker, NULL, NULL));
    NO_NULL(tripword_scrape_breaker(scrape, NULL));
    NO_NULL(tripword_scrape_registry(NULL, registry));
    NO_NULL(tripword_scrape_limits(scrape, NULL));
    NO_NULL(tripword_scrape_prometheus(NULL, &text));
    NO_NULL(tripword_scrape_samples(scrape, NULL, NULL));
    CHECK(tripword_registry_size(registry) == 0 && usage_of(limits, 0).peak == 0);
    tripword_registry_free(registry);
    tripword_scrape_free(scrape);
    tripword_limits_free(limits);
    tripword_limit_keys_free(keys);
}

TEST(functions_without_a_status_take_null) {
    tripword_string_free(NULL);
    tripword_policy_free(NULL);
    tripword_breaker_free(NULL);
    tripword_clock_free(NULL);
    tripword_limit_keys_free(NULL);
    tripword_limits_free(NULL);
    tripword_registry_free(NULL);
    tripword_scrape_free(NULL);
    tripword_probe_leave(NULL);
    CHECK(tripword_breaker_clone(NULL) == NULL && tripword_registry_size(NULL) == 0);
    CHECK(tripword_breaker_name(NULL).length == 0 && tripword_limits_name(NULL).length == 0);
}

TEST(a_number_that_is_no_constant_is_an_error_and_loses_no_permit) {
    fixture *f = start(NO_PAIRS);
    tripword_limits *limits = limits_of(NULL, NO_PAIRS);
    tripword_permit permit = admit(f->breaker), other;
    tripword_slot slot;
    CHECK_ERROR(tripword_record(f->breaker, &permit, 5), TRIPWORD_ERROR_ARGUMENT, "outcome = 5");
    OK(tripword_record(f->breaker, &permit, TRIPWORD_SUCCESS));
    CHECK_ERROR(
        tripword_acquire_with(f->breaker, &(tripword_attempt){.priority = -1}, &other, NULL),
        TRIPWORD_ERROR_ARGUMENT, "priority = -1");
    CHECK_ERROR(tripword_limits_acquire(limits, 6, NULL, &slot, NULL), TRIPWORD_ERROR_ARGUMENT,
                "resource = 6");
    CHECK_ERROR(tripword_limits_acquire(limits, TRIPWORD_RESOURCE_RATE, NULL, &slot, NULL),
                TRIPWORD_ERROR_ARGUMENT, "no slots of the resource rate");
    CHECK_ERROR(tripword_set_log(9, NULL, NULL, NULL), TRIPWORD_ERROR_ARGUMENT, "level = 9");
    CHECK_ERROR(tripword_call(f->breaker, give, &(tripword_outcome){77}, NULL),
                TRIPWORD_ERROR_ARGUMENT, "outcome = 77");
    CHECK(snapshot_of(f->breaker).admitted == 2 && snapshot_of(f->breaker).ignored == 1);
    CHECK(strcmp(tripword_state_name(TRIPWORD_STATE_COUNT), "unknown") == 0);
    CHECK(strcmp(tripword_resource_name(TRIPWORD_RESOURCE_NONE), "unknown") == 0);
    CHECK(strcmp(tripword_resource_name(TRIPWORD_RESOURCE_CONNECTION_POOL), "connection_pool") ==
          0);
    tripword_limits_free(limits);
    stop(f);
}

TEST(text_that_is_not_utf8_or_too_long_is_an_error) {
    tripword_breaker *breaker;
    CHECK_ERROR(tripword_breaker_new("caf\xe9", NULL, &breaker), TRIPWORD_ERROR_ARGUMENT,
                "name is not UTF-8");
    char name[1026] = {0};
    memset(name, 'x', 1025);
    CHECK_ERROR(tripword_breaker_new(name, NULL, &breaker), TRIPWORD_ERROR_SETTING, "1024");
    OK(tripword_breaker_new("caf\xc3\xa9", NULL, &breaker));
    CHECK(text_is(tripword_breaker_name(breaker), "caf\xc3\xa9"));
    tripword_breaker_free(breaker);
}

TEST(a_permit_is_recorded_once_and_only_on_its_own_breaker) {
    fixture *f = start(NO_PAIRS), *other = start(NO_PAIRS);
    for (tripword_outcome outcome = TRIPWORD_SUCCESS; outcome <= TRIPWORD_ABANDONED; outcome++) {
        tripword_permit permit = admit(f->breaker);
        CHECK_ERROR(tripword_record(other->breaker, &permit, outcome), TRIPWORD_ERROR_NOT_HELD,
                    "another breaker's");
        OK(tripword_record(f->breaker, &permit, outcome));
        CHECK_ERROR(tripword_record(f->breaker, &permit, outcome), TRIPWORD_ERROR_NOT_HELD,
                    "already recorded");
    }
    tripword_snapshot totals = snapshot_of(f->breaker);
    CHECK(totals.successes == 1 && totals.failures == 1 && totals.ignored + totals.abandoned == 2);

    tripword_permit permit = admit(f->breaker);
    OK(tripword_breaker_force_open(f->breaker));
    CHECK_EQ(tripword_acquire(f->breaker, &permit, NULL), TRIPWORD_REJECTED);
    CHECK_EQ(tripword_record(f->breaker, &permit, TRIPWORD_SUCCESS), TRIPWORD_ERROR_NOT_HELD);
    stop(f);
    stop(other);
}

TEST(a_bad_setting_names_its_key) {
    static const char *const BAD[][3] = {
        {"consecutive_failures", "0", "from 1 to 65535"},
        {"consecutive_failures", "-1", "= -1"},
        {"consecutive_failures", "\"5\"", "whole number"},
        {"cool_down", "NaN", "duration"},
        {"cool_down", "60", "duration"},
        {"failure_rate", "NaN", "fraction"},
        {"cooldown", "5s", "did you mean \"cool_down\""},
        {"scope", "galaxy", "\"host\""},
    };
    tripword_policy *policy = tripword_policy_new();
    for (size_t i = 0; i < sizeof BAD / sizeof *BAD; i++) {
        CHECK_ERROR(tripword_policy_set(policy, BAD[i][0], BAD[i][1]), TRIPWORD_ERROR_SETTING,
                    BAD[i][0]);
        CHECK_HAS(tripword_last_error(), BAD[i][2]);
    }
    tripword_breaker *breaker;
    OK(tripword_policy_set(policy, "consecutive_failures", "off"));
    CHECK_ERROR(tripword_breaker_new("b", policy, &breaker), TRIPWORD_ERROR_SETTING, "never trip");
    tripword_policy_free(policy);
}

static void check_value(const tripword_breaker *breaker, const char *key, const char *expected) {
    char *value;
    OK(tripword_breaker_get(breaker, key, &value));
    CHECK(strcmp(value, expected) == 0);
    tripword_policy *again = tripword_policy_new();
    OK(tripword_policy_set(again, key, value));
    tripword_policy_free(again);
    tripword_string_free(value);
}

TEST(an_update_merges_its_keys_and_keeps_the_state) {
    fixture *f = start(NO_PAIRS);
    report(f->breaker, TRIPWORD_FAILURE, 1);
    tripword_policy *changes = tripword_policy_new();
    OK(tripword_policy_set(changes, "consecutive_failures", "2"));
    OK(tripword_policy_set(changes, "probe_lease", "PT90S"));
    OK(tripword_breaker_update(f->breaker, changes));
    check_value(f->breaker, "consecutive_failures", "2");
    check_value(f->breaker, "cool_down", "10s");
    check_value(f->breaker, "probe_lease", "1m 30s");
    check_value(f->breaker, "slow_call", "off");
    char *value;
    CHECK_ERROR(tripword_breaker_get(f->breaker, "probs", &value), TRIPWORD_ERROR_SETTING,
                "probes");
    report(f->breaker, TRIPWORD_FAILURE, 1);
    CHECK_EQ(state_of(f->breaker), TRIPWORD_OPEN);
    OK(tripword_policy_set(changes, "scope", "host"));
    CHECK_ERROR(tripword_breaker_update(f->breaker, changes), TRIPWORD_ERROR_SETTING, "fixed");
    OK(tripword_policy_set_clock(changes, f->clock));
    CHECK_ERROR(tripword_breaker_update(f->breaker, changes), TRIPWORD_ERROR_SETTING, "clock");
    tripword_policy_free(changes);
    stop(f);
}

TEST(user_data_is_destroyed_once_with_the_last_handle_or_on_an_error) {
    int freed = 0;
    tripword_breaker *breaker;
    OK(tripword_breaker_new("b", NULL, &breaker));
    NO_NULL(tripword_breaker_on_transition(NULL, ignore_event, &freed, count_free));
    NO_NULL(tripword_breaker_on_transition(breaker, NULL, &freed, count_free));
    CHECK_EQ(freed, 2);
    OK(tripword_breaker_on_transition(breaker, ignore_event, &freed, count_free));
    tripword_breaker *clone = tripword_breaker_clone(breaker);
    tripword_breaker_free(breaker);
    OK(tripword_breaker_force_open(clone));
    CHECK_EQ(freed, 2);
    tripword_breaker_free(clone);
    CHECK_EQ(freed, 3);
}

static void *find_no_error_then_make_one(void *unused) {
    CHECK(*tripword_last_error() == '\0');
    NO_NULL(tripword_breaker_reset(NULL));
    return unused;
}

TEST(each_thread_has_its_own_last_error) {
    NO_NULL(tripword_clock_advance(NULL, 1));
    on_threads(1, find_no_error_then_make_one, NULL);
    CHECK_HAS(tripword_last_error(), "clock");
}

TEST(http_answers_are_classified_and_retry_after_is_read) {
    static const int64_t STATUSES[][6] = {
        [TRIPWORD_SUCCESS] = {100, 200, 304, 404, 409, 410},
        [TRIPWORD_FAILURE] = {408, 500, 503, 0, -1, 65536 + 200},
        [TRIPWORD_IGNORED] = {400, 401, 403, 405, 422, 499},
    };
    for (int outcome = 0; outcome < 3; outcome++) {
        for (int i = 0; i < 6; i++) CHECK_EQ(tripword_http_outcome(STATUSES[outcome][i]), outcome);
    }
    CHECK_EQ(tripword_http_outcome(429), TRIPWORD_THROTTLED);
    CHECK_EQ(tripword_parse_retry_after(" 7\r\n"), 7000);
    CHECK_EQ(tripword_parse_retry_after("18446744073709551615"), INT64_MAX);
    CHECK_EQ(tripword_parse_retry_after("Thu, 01 Jan 1970 00:01:00 GMT"), 0);
    CHECK(tripword_parse_retry_after("Fri, 01 Jan 2100 00:00:00 GMT") > 3600 * SECOND);
    CHECK(tripword_parse_retry_after("Friday, 05-Mar-60 08:02:00 GMT") > 3600 * SECOND);
    CHECK(tripword_parse_retry_after("Fri Mar  5 08:02:00 2100") > 3600 * SECOND);
    CHECK_EQ(tripword_parse_retry_after("Sunday, 06-Nov-94 08:49:37 GMT"), 0);
    CHECK_EQ(tripword_parse_retry_after("soon"), TRIPWORD_NONE);
    CHECK_EQ(tripword_parse_retry_after("\xff"), TRIPWORD_NONE);
    CHECK_EQ(tripword_parse_retry_after(NULL), TRIPWORD_NONE);
}
