// What a thread that makes C calls has, and how it chooses their arguments. See fuzz.c.
#ifndef PLAYER_H
#define PLAYER_H

#include "fixture.h"

enum { SHARED = 3, OWN = 6 };

// What all the threads of a round use. Each array of handles has a NULL at its end.
static struct {
    tripword_clock *clock;
    tripword_limits *limits[SHARED + 1];
    tripword_registry *registries[SHARED + 1];
    tripword_breaker *breakers[SHARED + 1];
    tripword_pool *pools[SHARED + 1];
    // What the callers of each breaker saw. A call may or may not be tallied if it was inside
    // another, and so could ride on a probe, or if its wait was cancelled.
    atomic_long granted[SHARED], rejected[SHARED], unsure[SHARED];
    // Those whose destructors have yet to run.
    atomic_long callbacks;
    bool is_threaded;
    char store[700];
} world;

typedef struct {
    tripword_wait *wait;
    bool is_for_slot;
    // Whose permit it waits for, if that is known and the wait has not answered.
    const tripword_breaker *breaker;
} waiting;

// What one thread owns.
typedef struct {
    // Its choices. Past their end, each is the first.
    const uint8_t *input, *end;
    tripword_policy *policy;
    tripword_limit_keys *keys;
    tripword_scrape *scrape;
    tripword_breaker *breakers[OWN];
    tripword_permit permits[OWN];
    // A handle for each permit that is held.
    tripword_breaker *permit_breakers[OWN];
    tripword_slot slots[OWN];
    waiting waits[OWN];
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
static const int32_t CONSTANTS[] = {-1, 2, 5, 6, 7, 256, INT32_MIN, INT32_MAX};
static const int64_t HTTP_STATUSES[] = {200, 404, 429, 503, 0, -1, INT64_MAX};
static const int64_t NUMBERS[] = {0, 1, 7, 50, 1000, 60000, -1, INT64_MIN, INT64_MAX};

#define COUNT(array) (int)(sizeof(array) / sizeof *(array))
#define PICK(array) (array)[below(p, COUNT(array))]
#define TEXT(array) mangled(p, PICK(array))
#define OR_NULL(pointer) (below(p, 20) ? (pointer) : NULL)

static int below(player *p, int bound) { return p->input < p->end ? *p->input++ % bound : 0; }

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
    return below(p, 16) ? below(p, count) : PICK(CONSTANTS);
}

// A wait would never end, since the clock is manual.
static tripword_attempt attempt_of(player *p) {
    return (tripword_attempt){constant(p, 2), !below(p, 4), true, 0};
}

static tripword_breaker *any_breaker(player *p) {
    return below(p, 3) ? PICK(world.breakers) : PICK(p->breakers);
}

static tripword_status checked(tripword_status status) {
    if (status == TRIPWORD_PENDING) return status;
    CHECK(TRIPWORD_OK <= status && status < TRIPWORD_ERROR_INTERNAL);
    CHECK(status <= TRIPWORD_REJECTED || *tripword_last_error());
    return status;
}

static void note(const player *p, const tripword_breaker *breaker, tripword_status status) {
    for (int i = 0; i < SHARED; i++) {
        if (breaker != world.breakers[i]) continue;
        if (status == TRIPWORD_OK) (p->depth ? world.unsure : world.granted)[i]++;
        if (status == TRIPWORD_PENDING) world.unsure[i]++;
        if (status == TRIPWORD_REJECTED) world.rejected[i]++;
    }
}

#endif
