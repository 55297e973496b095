// The C calls, good and bad, that a player makes. See fuzz.c.
#ifndef MOVES_H
#define MOVES_H

#include "player.h"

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
    CHECK(event->old_state != event->new_state || event->cause == TRIPWORD_CAUSE_MANUAL ||
          event->cause == TRIPWORD_CAUSE_EJECTED || event->cause == TRIPWORD_CAUSE_RETURNED);
    if (breaker) snapshot_of(breaker);
}

static void forget_callback(void *unused) { (void)unused, world.callbacks--; }
static void visit(void *unused, const char *name, const tripword_snapshot *snapshot) {
    (void)unused;
    CHECK(strlen(name) <= 1024 && snapshot->state < TRIPWORD_STATE_COUNT);
}

static void step(player *p);

static void step_inside(player *p) {
    if (p->depth++ < 3) step(p);
    p->depth--;
}

static tripword_outcome work(void *user_data, tripword_permit *permit) {
    player *p = user_data;
    note(p, permit->breaker, TRIPWORD_OK);
    step_inside(p);
    if (!below(p, 4))
        OK(tripword_record_labelled(permit->breaker, permit, below(p, 5), TEXT(NAMES),
                                    PICK(NUMBERS)));
    return constant(p, 5);
}

static void use_permits(player *p, tripword_breaker *breaker) {
    int at = below(p, OWN);
    tripword_permit *permit = &p->permits[at];
    tripword_attempt attempt = attempt_of(p);
    tripword_rejection why;
    tripword_status status;
    switch (below(p, 10)) {
    case 0:
    case 1:
    case 2:
        end_permit(p, at);
        status = below(p, 2) ? tripword_try_acquire(breaker, OR_NULL(permit), &why)
                             : tripword_acquire_with(breaker, &attempt, OR_NULL(permit), &why);
        CHECK_EQ(checked(status) == TRIPWORD_OK, permit->breaker != NULL);
        if (status == TRIPWORD_REJECTED) read_rejection(p, &why);
        note(p, breaker, status);
        if (status == TRIPWORD_OK) p->permit_breakers[at] = tripword_breaker_clone(breaker);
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
        if (probe) step_inside(p);
        tripword_probe_leave(probe);
        break;
    }
    case 7: {
        const int64_t code = PICK(HTTP_STATUSES);
        checked(tripword_record_http(p->permit_breakers[at], permit, code, PICK(NUMBERS)));
        break;
    }
    case 8: {
        // Enough alike to trip a breaker, and to teach its learners.
        const tripword_outcome outcome = below(p, 5);
        const uint64_t takes = (uint64_t)below(p, 4) * 15;
        for (int calls = below(p, 24); calls > 0; calls--) {
            tripword_permit once;
            status = checked(tripword_try_acquire(breaker, &once, NULL));
            note(p, breaker, status);
            OK(tripword_clock_advance(world.clock, takes));
            if (status == TRIPWORD_OK) OK(tripword_record(breaker, &once, outcome));
        }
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
        if (!limits && !paced) {
            status = tripword_call(breaker, work, p, OR_NULL(&why));
            if (checked(status) == TRIPWORD_REJECTED) note(p, breaker, status);
        }
        tripword_limits_free(limits);
    }
    }
}

// For a slot that was just taken. Permits hold requests and retries too, and a wait may be served.
static void check_usage(const player *p, const tripword_slot *taken) {
    uint64_t held = 0;
    bool is_exact = taken->resource != TRIPWORD_RESOURCE_REQUEST &&
                    taken->resource != TRIPWORD_RESOURCE_RETRY;
    for (int i = 0; i < OWN; i++) is_exact &= !p->waits[i].wait;
    for (const tripword_slot *slot = p->slots; slot < p->slots + OWN; slot++) {
        held += slot->limits == taken->limits && slot->resource == taken->resource &&
                slot->priority == taken->priority;
    }
    tripword_usage usage;
    OK(tripword_limits_usage(taken->limits, taken->resource, taken->priority, &usage));
    CHECK(usage.limit == TRIPWORD_NONE || usage.in_use <= (uint64_t)usage.limit);
    CHECK(held <= usage.in_use && usage.in_use <= usage.peak);
    if (is_exact) CHECK_EQ(usage.in_use, held);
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
        const tripword_status status =
            (below(p, 2) ? tripword_limits_acquire : tripword_limits_try_acquire)(
                limits, constant(p, 6), &attempt, OR_NULL(slot), NULL);
        CHECK_EQ(checked(status) == TRIPWORD_OK, slot->limits != NULL);
        if (slot->limits && !world.is_threaded) check_usage(p, slot);
    }
}

static void count_in_flight(void *sum, const tripword_endpoint *endpoint) {
    CHECK(0 <= endpoint->success_rate && endpoint->success_rate <= 1);
    *(long *)sum += endpoint->in_flight;
}

static void use_pool(player *p, const tripword_pool *pool) {
    const char *names[] = {PICK(NAMES), TEXT(NAMES), PICK(NAMES), PICK(NAMES)};
    const size_t count = (size_t)below(p, 5);
    const int at = below(p, OWN);
    long in_flight = 0;
    switch (below(p, 8)) {
    case 0: checked(tripword_pool_set_endpoints(pool, OR_NULL(names), count)); break;
    case 1:
        tripword_breaker_free(p->breakers[at]);
        p->breakers[at] = NULL;
        checked(tripword_pool_breaker(pool, names[1], OR_NULL(&p->breakers[at])));
        break;
    case 2:
        checked(tripword_pool_endpoints(pool, OR_NULL(count_in_flight), &in_flight));
        checked(tripword_scrape_pool(OR_NULL(p->scrape), pool));
        break;
    default: {
        // The endpoint called "a" fails, so that it is ejected. The last permit is kept.
        tripword_attempt attempt = attempt_of(p);
        tripword_rejection why;
        tripword_status status = TRIPWORD_OK;
        end_permit(p, at);
        for (int calls = 1 + below(p, 32); calls > 0 && status == TRIPWORD_OK; calls--) {
            tripword_breaker **chosen = &p->permit_breakers[at];
            if (*chosen) {
                const bool fails = text_is(tripword_breaker_name(*chosen), "a") && calls % 3;
                OK(tripword_clock_advance(world.clock, 5));
                OK(tripword_record(*chosen, &p->permits[at], fails));
                tripword_breaker_free(*chosen);
            }
            status = (calls % 2 ? tripword_pool_acquire : tripword_pool_try_acquire)(
                pool, names, count, &attempt, chosen, &p->permits[at], &why);
            CHECK_EQ(checked(status) == TRIPWORD_OK, *chosen != NULL);
        }
        if (status == TRIPWORD_REJECTED) read_rejection(p, &why);
    }
    }
}

static void wake(void *unused) { (void)unused; }

static void end_wait(player *p, waiting *w) {
    tripword_wait_free(w->wait);
    if (w->breaker) note(p, w->breaker, TRIPWORD_PENDING);
    *w = (waiting){0};
}

static void begin_wait(player *p, waiting *w) {
    tripword_attempt attempt = attempt_of(p);
    attempt.has_timeout = below(p, 2), attempt.timeout_ms = (uint64_t)PICK(NUMBERS);
    const int kind = below(p, 3), which = below(p, SHARED + 1);
    *w = (waiting){.is_for_slot = kind == 2, .breaker = kind ? NULL : world.breakers[which]};
    world.callbacks++;
    checked(kind == 0   ? tripword_acquire_async(w->breaker, &attempt, wake, NULL, forget_callback,
                                                 &w->wait)
            : kind == 1 ? tripword_pool_acquire_async(world.pools[which], NAMES, 1, &attempt, wake,
                                                      NULL, forget_callback, &w->wait)
                        : tripword_limits_acquire_async(world.limits[which], constant(p, 6),
                                                        &attempt, OR_NULL(wake), NULL,
                                                        forget_callback, &w->wait));
}

static void use_waits(player *p) {
    waiting *w = &PICK(p->waits);
    const int move = below(p, 4), at = below(p, OWN);
    if (move < 2) end_wait(p, w);
    if (move == 0) return;
    if (move == 1) begin_wait(p, w);
    tripword_rejection why;
    tripword_status status;
    // Now and then for the wrong thing.
    if (w->is_for_slot == (below(p, 16) != 0)) {
        tripword_slot *slot = &p->slots[at];
        if (slot->limits) OK(tripword_limits_release(slot->limits, slot));
        status = checked(tripword_wait_poll_slot(w->wait, OR_NULL(slot), &why));
        CHECK_EQ(status == TRIPWORD_OK, slot->limits != NULL);
    } else {
        end_permit(p, at);
        status = tripword_wait_poll_permit(w->wait, &p->permit_breakers[at], &p->permits[at], &why);
        CHECK_EQ(checked(status) == TRIPWORD_OK, p->permits[at].breaker != NULL);
    }
    if (status > TRIPWORD_REJECTED) return;
    note(p, w->breaker, status);
    w->breaker = NULL;
}

static tripword_policy *fresh_policy(player *p) {
    tripword_policy *policy = below(p, 4)
                                  ? policy_of(PAIRS("cool_down", "50ms", "probe_lease", "1s"))
                                  : tripword_policy_new();
    OK(tripword_policy_set_clock(policy, world.clock));
    if (!below(p, 3)) OK(tripword_policy_set(policy, "adaptive", "true"));
    if (!below(p, 3)) checked(tripword_policy_set_limits(policy, PICK(world.limits)));
    if (below(p, 8) == 7) {
        OK(tripword_policy_set(policy, "scope", "host"));
        OK(tripword_policy_set(policy, "store", world.store));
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
        world.callbacks += 2;
        checked(tripword_breaker_on_transition(breaker, OR_NULL(hear), breaker, forget_callback));
        checked(tripword_registry_on_transition(registry, OR_NULL(hear), NULL, forget_callback));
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
    // A handle of its own, since a nested step may replace the player's.
    tripword_breaker *breaker = tripword_breaker_clone(any_breaker(p));
    int kind = below(p, 100);
    if (kind < 40) {
        use_permits(p, breaker);
    } else if (kind < 50) {
        use_waits(p);
    } else if (kind < 60) {
        use_pool(p, PICK(world.pools));
    } else if (kind < 75) {
        use_limits(p, PICK(world.limits));
    } else if (kind < 92) {
        steer(p, breaker);
    } else if (kind < 96) {
        replace_breaker(p, &PICK(p->breakers));
    } else {
        // Now and then to the end of time.
        const uint64_t by = (uint64_t)below(p, 256) << below(p, 3) * 5;
        OK(tripword_clock_advance(world.clock, by || below(p, 2) ? by : UINT64_MAX));
    }
    tripword_breaker_free(breaker);
}

// Makes calls until its choices run out, and then gives back all that it holds.
static void play(player *p) {
    p->policy = tripword_policy_new();
    p->keys = tripword_limit_keys_new();
    p->scrape = tripword_scrape_new();
    while (p->input < p->end) step(p);
    for (int i = 0; i < OWN; i++) {
        end_wait(p, &p->waits[i]);
        end_permit(p, i);
        if (p->slots[i].limits) OK(tripword_limits_release(p->slots[i].limits, &p->slots[i]));
        tripword_breaker_free(p->breakers[i]);
    }
    tripword_scrape_free(p->scrape);
    tripword_limit_keys_free(p->keys);
    tripword_policy_free(p->policy);
}

#endif
