// Random sequences of C calls, good and bad, from several threads on shared objects.
// It runs 40 seeds from FUZZ_SEED, or more until FUZZ_SECONDS have passed.
#include <sanitizer/common_interface_defs.h>
#include <time.h>

#include "fixture.h"

enum { THREADS = 3, STEPS = 3000, SHARED = 3, POOL = 6 };

// What all the threads of a round use. Each pool has a NULL at its end.
static struct {
    tripword_clock *clock;
    tripword_limits *limits[SHARED + 1];
    tripword_registry *registries[SHARED + 1];
    tripword_breaker *breakers[SHARED + 1];
    atomic_long granted[SHARED], listeners;
    atomic_uint next_thread;
    unsigned seed;
    const char *directory;
} world;

// What one thread owns.
typedef struct {
    unsigned short random[3];
    tripword_policy *policy;
    tripword_limit_keys *keys;
    tripword_scrape *scrape;
    tripword_breaker *breakers[POOL];
    tripword_permit permits[POOL];
    // A handle for each permit that is held.
    tripword_breaker *permit_breakers[POOL];
    tripword_slot slots[POOL];
    char text[1100];
    int depth;
} player;

static const char *const KEYS[] = {"consecutive_failures",
                                   "failure_count",
                                   "failure_rate",
                                   "min_calls",
                                   "window",
                                   "window_calls",
                                   "slow_call",
                                   "call_timeout",
                                   "cool_down",
                                   "max_cool_down",
                                   "jitter",
                                   "max_retry_after",
                                   "probes",
                                   "close_after",
                                   "probe_lease",
                                   "stall_after",
                                   "dry_run",
                                   "adaptive",
                                   "max_staleness",
                                   "max_requests",
                                   "max_pending_requests",
                                   "pending_timeout",
                                   "max_connections",
                                   "max_connection_pools",
                                   "max_retries",
                                   "retry_budget_percent",
                                   "min_retry_concurrency",
                                   "retry_ratio",
                                   "min_retries_per_second"};
static const char *const VALUES[] = {
    "0",      "1",   "2",          "3",     "31",     "65535",
    "100000", "-1",  "4294967296", "0.5",   "1e-320", "NaN",
    "inf",    "1ms", "50ms",       "1s",    "PT5S",   "24h",
    "25h",    "off", "true",       "false", "",       "Thu, 01 Jan 1970 00:01:00 GMT"};
static const char *const NAMES[] = {"a", "b", "c", "d", "e", "../x", "\"\n\\", "\xe2\x82\xac", ""};
static const int64_t NUMBERS[] = {0, 1, 7, 50, 1000, 60000, -1, INT64_MIN, INT64_MAX};

#define COUNT(array) (int)(sizeof(array) / sizeof *(array))
#define PICK(array) (array)[below(p, COUNT(array))]
#define TEXT(array) mangled(p, PICK(array))
#define OR_NULL(pointer) (below(p, 20) ? (pointer) : NULL)

static int below(player *p, int bound) { return (int)(nrand48(p->random) % bound); }

// Mostly `text` itself; sometimes NULL, damaged or too long.
static const char *mangled(player *p, const char *text) {
    switch (below(p, 24)) {
    case 0: return NULL;
    case 1: memset(p->text, 'x', sizeof p->text - 1); return p->text;
    case 2:
    case 3:
        memset(p->text, 0, sizeof p->text);
        strcpy(p->text, text);
        p->text[below(p, (int)strlen(text) + 1)] = (char)below(p, 256);
        return p->text;
    default: return text;
    }
}

// Mostly one of an enum's `count` constants.
static int32_t constant(player *p, int count) {
    return below(p, 16) ? below(p, count) : (int32_t)jrand48(p->random);
}

// A wait would never end, since the clock is manual.
static tripword_attempt attempt_of(player *p) {
    return (tripword_attempt){constant(p, 2), !below(p, 4), true, 0};
}

static tripword_breaker *any_breaker(player *p) {
    return below(p, 3) ? PICK(world.breakers) : PICK(p->breakers);
}

static tripword_status checked(tripword_status status) {
    CHECK(TRIPWORD_OK <= status && status < TRIPWORD_ERROR_INTERNAL);
    CHECK(status <= TRIPWORD_REJECTED || *tripword_last_error());
    return status;
}

static void note_granted(const tripword_breaker *breaker) {
    for (int i = 0; i < SHARED; i++) world.granted[i] += breaker == world.breakers[i];
}

static void end_permit(player *p, int at) {
    if (p->permits[at].breaker)
        OK(tripword_record(p->permit_breakers[at], &p->permits[at], below(p, 5)));
    tripword_breaker_free(p->permit_breakers[at]);
    p->permit_breakers[at] = NULL;
}

static void read_rejection(player *p, tripword_rejection *why) {
    if (!below(p, 8))
        why->reason = constant(p, TRIPWORD_REASON_COUNT), why->not_before_ms = PICK(NUMBERS);
    char *message;
    checked(tripword_rejection_message(why, &message));
    tripword_string_free(message);
    tripword_deferral job;
    const char *previous = NULL;
    while (below(p, 3) && checked(tripword_defer(previous, why, PICK(NUMBERS), PICK(NUMBERS),
                                                 PICK(NUMBERS), OR_NULL(&job))) == TRIPWORD_OK) {
        OK(tripword_deferral_from_json(job.json, &job));
        previous = mangled(p, job.json);
    }
}

static void hear(void *breaker, const tripword_transition *event) {
    CHECK(event->old_state != event->new_state || event->cause == TRIPWORD_CAUSE_MANUAL);
    if (breaker) snapshot_of(breaker);
}

static void forget_listener(void *unused) { (void)unused, world.listeners--; }
static void visit(void *unused, const char *name, const tripword_snapshot *snapshot) {
    (void)unused;
    CHECK(strlen(name) <= 1024 && snapshot->state < TRIPWORD_STATE_COUNT);
}

static void step(player *p);

static tripword_outcome work(void *user_data, tripword_permit *permit) {
    player *p = user_data;
    note_granted(permit->breaker);
    if (p->depth++ < 3) step(p);
    p->depth--;
    if (!below(p, 4))
        OK(tripword_record_labelled(permit->breaker, permit, below(p, 5), TEXT(NAMES),
                                    PICK(NUMBERS)));
    return constant(p, 5);
}

static void use_permits(player *p, tripword_breaker *breaker) {
    int at = below(p, POOL);
    tripword_permit *permit = &p->permits[at];
    tripword_attempt attempt = attempt_of(p);
    tripword_rejection why;
    tripword_status status;
    switch (below(p, 8)) {
    case 0:
    case 1:
    case 2:
        end_permit(p, at);
        status = below(p, 2) ? tripword_try_acquire(breaker, OR_NULL(permit), &why)
                             : tripword_acquire_with(breaker, &attempt, OR_NULL(permit), &why);
        CHECK_EQ(checked(status) == TRIPWORD_OK, permit->breaker != NULL);
        if (status == TRIPWORD_REJECTED) read_rejection(p, &why);
        if (status != TRIPWORD_OK) break;
        note_granted(breaker);
        p->permit_breakers[at] = tripword_breaker_clone(breaker);
        break;
    case 3:
    case 4: {
        tripword_outcome outcome = constant(p, 2);
        if (below(p, 2)) breaker = p->permit_breakers[at];
        bool valid = breaker && permit->breaker == breaker && 0 <= outcome && outcome < 5;
        CHECK_EQ(checked(tripword_record(breaker, permit, outcome)) == TRIPWORD_OK, valid);
        break;
    }
    case 5: {
        end_permit(p, at);
        const char *keys[] = {PICK(NAMES), TEXT(NAMES), PICK(NAMES)};
        status = tripword_acquire_any(PICK(world.registries), OR_NULL(keys), (size_t)below(p, 4),
                                      &attempt, &p->permit_breakers[at], OR_NULL(permit), &why);
        if (checked(status) == TRIPWORD_REJECTED) read_rejection(p, &why);
        break;
    }
    case 6: {
        int64_t left;
        tripword_probe *probe;
        checked(tripword_time_left(p->permit_breakers[at], permit, &left));
        checked((below(p, 2) ? tripword_item_arrived : tripword_item_awaited)(
            p->permit_breakers[at], permit));
        checked(tripword_probe_enter(p->permit_breakers[at], permit, &probe));
        if (probe) step(p);
        tripword_probe_leave(probe);
        break;
    }
    default: {
        // Only where it cannot wait.
        tripword_limits *limits;
        char *adaptive;
        checked(tripword_breaker_get(breaker, "adaptive", &adaptive));
        const bool paced = adaptive && strcmp(adaptive, "true") == 0;
        tripword_string_free(adaptive);
        checked(tripword_breaker_limits(breaker, &limits));
        if (!limits && !paced) checked(tripword_call(breaker, OR_NULL(work), p, OR_NULL(&why)));
        tripword_limits_free(limits);
    }
    }
}

static void use_limits(player *p, const tripword_limits *limits) {
    tripword_slot *slot = &PICK(p->slots);
    tripword_attempt attempt = attempt_of(p);
    tripword_usage usage;
    char *value = NULL;
    switch (below(p, 8)) {
    case 0:
        checked(
            tripword_limit_keys_set(OR_NULL(p->keys), constant(p, 2), TEXT(KEYS), TEXT(VALUES)));
        break;
    case 1:
        checked((below(p, 2) ? tripword_limits_update : tripword_limits_replace)(limits,
                                                                                 OR_NULL(p->keys)));
        break;
    case 2:
        checked(tripword_limits_usage(limits, constant(p, 6), constant(p, 2), OR_NULL(&usage)));
        checked(tripword_limits_get(limits, constant(p, 2), TEXT(KEYS), OR_NULL(&value)));
        tripword_string_free(value);
        break;
    case 3:
    case 4: checked(tripword_limits_release(limits, OR_NULL(slot))); break;
    default:
        if (slot->limits) OK(tripword_limits_release(slot->limits, slot));
        checked((below(p, 2) ? tripword_limits_acquire : tripword_limits_try_acquire)(
            limits, constant(p, 6), &attempt, OR_NULL(slot), NULL));
    }
}

static tripword_policy *fresh_policy(player *p) {
    tripword_policy *policy = below(p, 4)
                                  ? policy_of(PAIRS("cool_down", "50ms", "probe_lease", "1s"))
                                  : tripword_policy_new();
    OK(tripword_policy_set_clock(policy, world.clock));
    if (!below(p, 3)) OK(tripword_policy_set(policy, "adaptive", "true"));
    if (!below(p, 3)) checked(tripword_policy_set_limits(policy, PICK(world.limits)));
    if (!below(p, 6)) {
        OK(tripword_policy_set(policy, "scope", "host"));
        OK(tripword_policy_set(policy, "store", world.directory));
    }
    return policy;
}

static void replace_breaker(player *p, tripword_breaker **own) {
    tripword_breaker_free(*own);
    tripword_policy *policy = fresh_policy(p);
    for (int i = below(p, 12); i > 0; i--)
        checked(tripword_policy_set(policy, PICK(KEYS), TEXT(VALUES)));
    const tripword_registry *registry = PICK(world.registries);
    int how = below(p, 3);
    checked(how == 0   ? tripword_breaker_new(TEXT(NAMES), policy, own)
            : how == 1 ? tripword_registry_get(registry, TEXT(NAMES), own)
                       : tripword_registry_find(registry, TEXT(NAMES), own));
    tripword_policy_free(policy);
}

static void steer(player *p, tripword_breaker *breaker) {
    const tripword_registry *registry = PICK(world.registries);
    char *text = NULL;
    switch (below(p, 16)) {
    case 0:
        checked(
            (below(p, 2) ? tripword_breaker_force_open : tripword_breaker_force_closed)(breaker));
        break;
    case 1:
    case 2:
    case 3:
        checked(tripword_breaker_reset(breaker));
        checked(tripword_breaker_flush(breaker));
        break;
    case 4:
        world.listeners += 2;
        checked(tripword_breaker_on_transition(breaker, OR_NULL(hear), breaker, forget_listener));
        checked(tripword_registry_on_transition(registry, OR_NULL(hear), NULL, forget_listener));
        break;
    case 5:
        checked(tripword_registry_snapshots(registry, OR_NULL(visit), NULL));
        checked(tripword_registry_reload(registry));
        break;
    case 6:
        checked(tripword_scrape_breaker(OR_NULL(p->scrape), breaker));
        checked(tripword_scrape_registry(OR_NULL(p->scrape), registry));
        checked(tripword_scrape_limits(OR_NULL(p->scrape), PICK(world.limits)));
        if (!below(p, 4)) checked(tripword_scrape_prometheus(p->scrape, OR_NULL(&text)));
        break;
    case 7:
        CHECK(tripword_parse_retry_after(TEXT(VALUES)) >= TRIPWORD_NONE);
        checked(tripword_breaker_get(breaker, TEXT(KEYS), OR_NULL(&text)));
        break;
    case 8:
        checked(tripword_breaker_update(breaker, OR_NULL(p->policy)));
        tripword_policy_free(p->policy);
        p->policy = tripword_policy_new();
        break;
    default: checked(tripword_policy_set(OR_NULL(p->policy), TEXT(KEYS), TEXT(VALUES)));
    }
    tripword_string_free(text);
}

static void step(player *p) {
    // A handle of its own, since a nested step may replace the pool's.
    tripword_breaker *breaker = tripword_breaker_clone(any_breaker(p));
    int kind = below(p, 100);
    if (kind < 60) {
        use_permits(p, breaker);
    } else if (kind < 75) {
        use_limits(p, PICK(world.limits));
    } else if (kind < 92) {
        steer(p, breaker);
    } else if (kind < 96) {
        replace_breaker(p, &PICK(p->breakers));
    } else {
        // Now and then to the end of time.
        OK(tripword_clock_advance(world.clock,
                                  below(p, 2000) ? (uint64_t)below(p, 200) : UINT64_MAX));
    }
    tripword_breaker_free(breaker);
}

static player player_of(unsigned number) {
    return (player){.random = {(unsigned short)number, (unsigned short)world.seed,
                               (unsigned short)(world.seed >> 16)}};
}

static void *play(void *unused) {
    player self = player_of(world.next_thread++), *p = &self;
    p->policy = tripword_policy_new();
    p->keys = tripword_limit_keys_new();
    p->scrape = tripword_scrape_new();
    for (int i = 0; i < STEPS; i++) step(p);
    for (int i = 0; i < POOL; i++) {
        end_permit(p, i);
        if (p->slots[i].limits) OK(tripword_limits_release(p->slots[i].limits, &p->slots[i]));
        tripword_breaker_free(p->breakers[i]);
    }
    tripword_scrape_free(p->scrape);
    tripword_limit_keys_free(p->keys);
    tripword_policy_free(p->policy);
    return unused;
}

static void check_nothing_is_in_use(const tripword_limits *limits) {
    for (int i = 0; i < 10; i++) {
        tripword_usage usage;
        OK(tripword_limits_usage(limits, i / 2, i % 2, &usage));
        CHECK_EQ(usage.in_use, 0);
    }
}

static void play_round(const char *config) {
    player setter = player_of(THREADS);
    world.next_thread = 0;
    world.clock = tripword_clock_new(world.seed);
    for (int i = 0; i < SHARED; i++)
        world.limits[i] = limits_of(world.clock, PAIRS("max_requests", "4"));
    for (int i = 0; i < SHARED; i++) {
        tripword_policy *policy = fresh_policy(&setter);
        OK(tripword_breaker_new(NAMES[i], policy, &world.breakers[i]));
        OK(tripword_registry_new(policy, i ? NULL : config, 4, &world.registries[i]));
        tripword_policy_free(policy);
        world.granted[i] = 0;
    }
    // Odd seeds have one thread, and so repeat exactly.
    on_threads(world.seed % 2 ? 1 : THREADS, play, NULL);
    for (int i = 0; i < SHARED; i++) {
        tripword_snapshot s = snapshot_of(world.breakers[i]);
        CHECK_EQ(s.admitted + s.let_through, s.successes + s.failures + s.ignored + s.abandoned);
        // Calls that ride on a probe are granted, and tallied nowhere.
        CHECK(0 < world.granted[i] + s.rejected && s.admitted <= (uint64_t)world.granted[i]);
        check_nothing_is_in_use(world.limits[i]);
        tripword_breaker_free(world.breakers[i]);
        tripword_registry_free(world.registries[i]);
        tripword_limits_free(world.limits[i]);
        world.limits[i] = NULL;
    }
    tripword_clock_free(world.clock);
    CHECK_EQ(world.listeners, 0);
}

static unsigned setting(const char *name) {
    const char *value = getenv(name);
    return value ? (unsigned)strtoul(value, NULL, 10) : 0;
}

static void name_the_seed(void) { fprintf(stderr, "FUZZ_SEED=%u\n", world.seed); }

TEST(random_calls_crash_nothing_and_leak_nothing) {
    __sanitizer_set_death_callback(name_the_seed);
    on_failure = name_the_seed;
    world.directory = temporary_directory();
    const char *config = write_file(temporary_directory(), "c.toml", "[breakers.a]\nprobes = 3\n");
    time_t end = time(NULL) + setting("FUZZ_SECONDS");
    unsigned first = setting("FUZZ_SEED");
    for (world.seed = first; world.seed - first < 40 || time(NULL) < end; world.seed++) {
        alarm(600);
        play_round(config);
    }
    on_failure = NULL;
    printf("%u seeds from %u\n", world.seed - first, first);
}
