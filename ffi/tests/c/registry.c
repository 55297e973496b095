// The registry and its config file.
#include "fixture.h"

// The sanitizer's own count, which leaves out freed memory that it holds back.
size_t __sanitizer_get_current_allocated_bytes(void);

static tripword_registry *registry_of(uint32_t max_breakers) {
    tripword_policy *policy = policy_of(PAIRS("cool_down", "1h"));
    tripword_registry *registry;
    OK(tripword_registry_new(policy, NULL, max_breakers, &registry));
    tripword_policy_free(policy);
    return registry;
}

static tripword_snapshot report_to(const tripword_registry *registry, const char *key,
                                   tripword_outcome outcome, int times) {
    tripword_breaker *breaker;
    OK(tripword_registry_get(registry, key, &breaker));
    report(breaker, outcome, times);
    tripword_snapshot snapshot = snapshot_of(breaker);
    tripword_breaker_free(breaker);
    return snapshot;
}

static void count_event(void *count, const tripword_transition *event) {
    CHECK(strcmp(event->name, "down") == 0);
    ++*(int *)count;
}

static void count_open(void *count, const char *name, const tripword_snapshot *snapshot) {
    *(int *)count += snapshot->state == TRIPWORD_OPEN && strcmp(name, "down") == 0;
}

static void count_state_series(void *count, const tripword_sample *sample) {
    *(int *)count += text_is(sample->name, "tripword_failed_rounds");
}

TEST(a_million_keys_leave_memory_and_series_bounded_and_an_open_key_alive) {
    tripword_registry *registry = registry_of(1000);
    int events = 0, open = 0, series = 0;
    OK(tripword_registry_on_transition(registry, count_event, &events, NULL));
    report_to(registry, "down", TRIPWORD_FAILURE, 3);
    size_t early = 0;
    for (int i = 0; i < 1000000; i++) {
        char key[32];
        snprintf(key, sizeof key, "host-%d", i);
        report_to(registry, key, TRIPWORD_SUCCESS, 1);
        if (i == 10000) early = __sanitizer_get_current_allocated_bytes();
    }
    CHECK(__sanitizer_get_current_allocated_bytes() < early + 2 * 1024 * 1024);
    CHECK(tripword_registry_size(registry) <= 1000);
    OK(tripword_registry_snapshots(registry, count_open, &open));
    CHECK(events == 1 && open == 1);

    tripword_scrape *scrape = tripword_scrape_new();
    OK(tripword_scrape_registry(scrape, registry));
    OK(tripword_scrape_samples(scrape, count_state_series, &series));
    CHECK_EQ(series, tripword_registry_size(registry));
    tripword_scrape_free(scrape);
    tripword_registry_free(registry);
}

TEST(a_held_breaker_is_never_evicted_and_outlives_its_registry) {
    tripword_registry *registry = registry_of(1);
    tripword_breaker *held, *other;
    CHECK_ERROR(tripword_registry_find(registry, "a", &held), TRIPWORD_ERROR_NOT_FOUND, "\"a\"");
    OK(tripword_registry_get(registry, "a", &held));
    CHECK_ERROR(tripword_registry_get(registry, "b", &other), TRIPWORD_ERROR_FULL, "full");
    OK(tripword_registry_find(registry, "a", &other));
    CHECK(other == held);
    tripword_breaker_free(other);
    tripword_registry_free(registry);
    trip(held);
    tripword_breaker_free(held);
}

TEST(acquire_any_takes_the_first_that_admits_or_names_the_earliest) {
    tripword_registry *registry = registry_of(0);
    const char *const keys[] = {"a", "b"};
    tripword_breaker *chosen;
    tripword_permit permit;
    tripword_rejection why;
    OK(tripword_registry_get(registry, "a", &chosen));
    OK(tripword_breaker_force_open(chosen));
    tripword_breaker_free(chosen);
    for (int i = 0; i < 3; i++) {
        OK(tripword_acquire_any(registry, keys, 2, NULL, &chosen, &permit, NULL));
        CHECK(text_is(tripword_breaker_name(chosen), "b"));
        OK(tripword_record(chosen, &permit, TRIPWORD_FAILURE));
        tripword_breaker_free(chosen);
    }
    CHECK_EQ(tripword_acquire_any(registry, keys, 2, NULL, &chosen, &permit, &why),
             TRIPWORD_REJECTED);
    CHECK(chosen == NULL && why.reason == TRIPWORD_REASON_NO_ENDPOINT);
    CHECK(why.name.data == keys[1] && why.retry_after_ms > 0);
    CHECK_EQ(tripword_acquire_any(registry, NULL, 0, NULL, &chosen, &permit, &why),
             TRIPWORD_REJECTED);
    tripword_registry_free(registry);
}

TEST(a_config_file_reloads_and_a_bad_one_changes_nothing) {
    const char *directory = temporary_directory();
    const char *file =
        write_file(directory, "caf\xc3\xa9.toml",
                   "\xef\xbb\xbf[defaults]\r\nconsecutive_failures = 4\r\n\r\n"
                   "[breakers.\"m\xc3\xbcller\"]\r\nlimits = \"pool\"\r\nprobes = 1\r\n"
                   "[limits.pool]\r\nmax_requests = 9\r\n");
    tripword_registry *registry;
    OK(tripword_registry_new(NULL, file, 0, &registry));
    CHECK_EQ(report_to(registry, "a", TRIPWORD_FAILURE, 1).policy_source, TRIPWORD_SOURCE_DEFAULTS);
    CHECK_EQ(report_to(registry, "m\xc3\xbcller", TRIPWORD_SUCCESS, 1).policy_source,
             TRIPWORD_SOURCE_OVERRIDE);
    tripword_limits *pool;
    CHECK_EQ(tripword_registry_limits(registry, "none", &pool), TRIPWORD_ERROR_NOT_FOUND);
    OK(tripword_registry_limits(registry, "pool", &pool));
    CHECK(usage_of(pool, TRIPWORD_RESOURCE_REQUEST).limit == 9);
    CHECK(usage_of(pool, TRIPWORD_RESOURCE_REQUEST).peak == 1);
    tripword_limits_free(pool);
    tripword_registry_free(registry);

    file = write_file(directory, "b.toml", "[defaults]\nconsecutive_failures = 4\n");
    OK(tripword_registry_new(NULL, file, 0, &registry));
    report_to(registry, "a", TRIPWORD_FAILURE, 1);
    write_file(directory, "b.toml", "[defaults]\nconsecutive_failures = 1\ncooldown = \"1s\"\n");
    CHECK_ERROR(tripword_registry_reload(registry), TRIPWORD_ERROR_CONFIG, "b.toml:3");
    CHECK_HAS(tripword_last_error(), "cool_down");
    CHECK_EQ(report_to(registry, "a", TRIPWORD_FAILURE, 1).state, TRIPWORD_CLOSED);
    write_file(directory, "b.toml", "[defaults]\nconsecutive_failures = 3\ncool_down = \"1h\"\n");
    OK(tripword_registry_reload(registry));
    CHECK_EQ(report_to(registry, "a", TRIPWORD_FAILURE, 1).state, TRIPWORD_OPEN);
    tripword_registry_free(registry);

    CHECK(remove(file) == 0);
    CHECK_ERROR(tripword_registry_new(NULL, file, 0, &registry), TRIPWORD_ERROR_CONFIG, "b.toml");
}
