// Sequences of C calls, which a string of bytes chooses. The bytes come from libFuzzer
// (`make fuzz-calls`), from its corpus, or from a seed, for several threads at once.
#include <glob.h>
#include <sanitizer/common_interface_defs.h>
#include <time.h>

#include "moves.h"

enum { THREADS = 3, BYTES_PER_THREAD = 20000 };

static tripword_limits *fresh_limits(player *p, const char *name) {
    tripword_limit_keys *keys = tripword_limit_keys_new();
    const char *const *pairs =
        PAIRS("max_requests", "3", "max_connections", "2", "max_pending_requests", "2", "scope",
              "host", "store", world.store);
    for (int i = 0, count = below(p, 8) == 7 ? 10 : 6; i < count; i += 2)
        OK(tripword_limit_keys_set(keys, TRIPWORD_PRIORITY_DEFAULT, pairs[i], pairs[i + 1]));
    tripword_limits *limits;
    OK(tripword_limits_new(name, keys, world.clock, &limits));
    tripword_limit_keys_free(keys);
    return limits;
}

static void set_up(player *p, const char *directory) {
    const char *config = write_file(directory, "c.toml", "[breakers.a]\nprobes = 3\n");
    memset(&world, 0, sizeof world);
    snprintf(world.store, sizeof world.store, "%s/store", directory);
    world.clock = tripword_clock_new((uint64_t)below(p, 256));
    for (int i = 0; i < SHARED; i++) world.limits[i] = fresh_limits(p, NAMES[i]);
    for (int i = 0; i < SHARED; i++) {
        tripword_policy *policy = fresh_policy(p);
        OK(tripword_breaker_new(NAMES[i], policy, &world.breakers[i]));
        OK(tripword_registry_new(policy, i ? NULL : config, 4, &world.registries[i]));
        OK(tripword_pool_new(NAMES[i], NAMES, (size_t)i + 2, policy, &world.pools[i]));
        tripword_policy_free(policy);
    }
}

// With no call under way, every count is exact, and every slot and callback has come back.
static void check_and_tear_down(void) {
    for (int i = 0; i < SHARED; i++) {
        const tripword_snapshot s = snapshot_of(world.breakers[i]);
        const long tallied = (long)(s.admitted + s.let_through);
        CHECK_EQ(tallied, s.successes + s.failures + s.ignored + s.abandoned);
        const long more_granted = tallied - world.granted[i];
        const long more_rejected = (long)(s.rejected - s.let_through) - world.rejected[i];
        CHECK(more_granted >= 0 && more_rejected >= 0);
        CHECK(more_granted + more_rejected <= world.unsure[i]);
        long in_flight = 0;
        OK(tripword_pool_endpoints(world.pools[i], count_in_flight, &in_flight));
        CHECK_EQ(in_flight, 0);
        for (int gate = 0; gate < 10; gate++) {
            tripword_usage usage;
            OK(tripword_limits_usage(world.limits[i], gate / 2, gate % 2, &usage));
            CHECK_EQ(usage.in_use, 0);
        }
        tripword_breaker_free(world.breakers[i]);
        tripword_registry_free(world.registries[i]);
        tripword_pool_free(world.pools[i]);
        tripword_limits_free(world.limits[i]);
    }
    tripword_clock_free(world.clock);
    CHECK_EQ(world.callbacks, 0);
    remove_tree(world.store);
}

static void play_alone(const uint8_t *input, size_t size, const char *directory) {
    player p = {.input = input, .end = input + size};
    set_up(&p, directory);
    play(&p);
    check_and_tear_down();
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size) {
    // libFuzzer keeps the input only if a signal ends the program.
    on_failure = abort;
    OK(tripword_set_log(TRIPWORD_LOG_OFF, NULL, NULL, NULL));
    play_alone(input, size, getenv("FUZZ_DIRECTORY"));
    return 0;
}

static char case_name[200];
static void name_the_case(void) { fprintf(stderr, "%s\n", case_name); }

static const char *start_cases(void) {
    __sanitizer_set_death_callback(name_the_case);
    on_failure = name_the_case;
    return temporary_directory();
}

TEST(the_calls_of_the_corpus_crash_nothing_and_leak_nothing) {
    const char *directory = start_cases();
    glob_t files;
    CHECK(glob("fuzz/corpus/calls/*", 0, NULL, &files) == 0);
    for (char **path = files.gl_pathv; *path; path++) {
        snprintf(case_name, sizeof case_name, "%s", *path);
        uint8_t input[4096];
        FILE *file = fopen(*path, "rb");
        CHECK(file);
        const size_t size = fread(input, 1, sizeof input, file);
        CHECK(fclose(file) == 0);
        play_alone(input, size, directory);
    }
    globfree(&files);
    on_failure = NULL;
}

static uint8_t choices[THREADS * BYTES_PER_THREAD];

static void *play_a_part(void *parts_taken) {
    const uint8_t *input = choices + (*(atomic_int *)parts_taken)++ * BYTES_PER_THREAD;
    play(&(player){.input = input, .end = input + BYTES_PER_THREAD});
    return NULL;
}

static unsigned setting(const char *name) {
    const char *value = getenv(name);
    return value ? (unsigned)strtoul(value, NULL, 10) : 0;
}

// It runs 20 seeds from FUZZ_SEED, or more until FUZZ_SECONDS have passed.
TEST(random_calls_on_threads_crash_nothing_and_leak_nothing) {
    const char *directory = start_cases();
    const time_t end = time(NULL) + setting("FUZZ_SECONDS");
    const unsigned first = setting("FUZZ_SEED");
    unsigned seed = first;
    for (; seed - first < 20 || time(NULL) < end; seed++) {
        alarm(600);
        snprintf(case_name, sizeof case_name, "FUZZ_SEED=%u", seed);
        srand48(seed);
        for (size_t i = 0; i < sizeof choices; i++) choices[i] = (uint8_t)(lrand48() >> 16);
        set_up(&(player){.input = choices, .end = choices + sizeof choices}, directory);
        world.is_threaded = true;
        on_threads(THREADS, play_a_part, &(atomic_int){0});
        check_and_tear_down();
    }
    on_failure = NULL;
    printf("%u seeds from %u\n", seed - first, first);
}
