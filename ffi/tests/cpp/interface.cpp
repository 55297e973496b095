// The C++ interface. This file is built with exceptions and without.
#include <thread>
#include <tripword.hpp>
#include <vector>

#include "../check.h"

using namespace std::chrono_literals;
using namespace tripword;

static_assert(!std::is_copy_constructible_v<Permit> && !std::is_copy_assignable_v<Permit>);
static_assert(std::is_nothrow_move_constructible_v<Permit> &&
              std::is_nothrow_move_assignable_v<Slot>);
static_assert(std::is_same_v<decltype(std::declval<Breaker>().acquire()), OwnedPermit>);
static_assert(std::is_copy_assignable_v<Status> && std::is_copy_constructible_v<Result<Breaker>>);
static_assert(!std::is_copy_constructible_v<Result<Slot, Rejection>> &&
              std::is_nothrow_move_constructible_v<Result<OwnedPermit>>);

namespace {

Policy usual() { return Policy().consecutive_failures(3).cool_down(10s).probes(1); }

struct Fixture {
    explicit Fixture(Policy policy = usual()) : breaker("supplier", policy.clock(clock)) {}

    void trip() const {
        for (int i = 0; i < 3; i++) breaker.acquire().failure();
        CHECK(breaker.state() == State::open);
    }

    ManualClock clock;
    Breaker breaker;
};

bool says(const Error& error, const char* part) { return contains(error.what(), part); }

}  // namespace

TEST(an_outage_from_first_timeout_to_recovery) {
    Fixture f(Policy().consecutive_failures(5).cool_down(1min).probes(2));
    std::vector<Transition> events;
    f.breaker.on_transition([&](const Transition& event) { events.push_back(event); });
    int calls = 0;
    const auto step = [&](int status, int answer, State state, unsigned streak) {
        const auto ask = [&] { return calls++, status; };
        CHECK_EQ(f.breaker.call_with(ask, http_outcome, [](const Rejection&) { return -1; }),
                 answer);
        CHECK(f.breaker.state() == state && f.breaker.snapshot().consecutive_failures == streak);
    };
    for (unsigned i = 1; i <= 3; i++) step(408, 408, State::closed, i);
    step(200, 200, State::closed, 0);
    for (unsigned i = 1; i <= 5; i++) step(408, 408, i < 5 ? State::closed : State::open, i % 5);
    CHECK_EQ(std::exchange(calls, 0), 9);
    for (int i = 0; i < 12; i++) step(200, -1, State::open, 0), f.clock.advance(5s);
    CHECK_EQ(std::exchange(calls, 0), 0);
    step(200, 200, State::half_open, 0);
    step(408, 408, State::open, 0);
    CHECK(std::exchange(calls, 0) == 2 && f.breaker.snapshot().time_left == 1min);
    f.clock.advance(1min);
    step(200, 200, State::half_open, 0);
    step(404, 404, State::closed, 0);
    CHECK(calls == 2 && events.size() == 5 && f.clock.elapsed() == 2min);
    CHECK(events[4].cause == Cause::probes_succeeded && events[4].at == f.clock.wall_time());
    CHECK(events[2].name == "supplier" && events[2].failed_rounds == 1);
    CHECK_EQ(f.breaker.snapshot().rejected_for(Reason::open), 12);
    CHECK_EQ(f.breaker.snapshot().transitions(State::half_open, State::closed), 1);
}

TEST(a_label_reaches_the_transition_the_rejection_and_the_snapshot) {
    const auto check = [](const char* label, Duration cool_down, auto fail) {
        Fixture f(usual().consecutive_failures(1));
        std::string heard = "no event";
        f.breaker.on_transition([&](const Transition& event) { heard = event.label; });
        fail(f.breaker);
        const Rejection why = f.breaker.acquire().rejection();
        CHECK(heard == label && why.label() == label && f.breaker.snapshot().last_failure == label);
        CHECK(contains(why.message().c_str(), label) && why.retry_after == cool_down);
    };
    check("refused", 10s, [](const Breaker& b) { b.acquire().failure(std::string("refused")); });
    check("throttled", 1min, [](const Breaker& b) { b.acquire().throttled(1min); });
    check("quota", 2min,
          [](const Breaker& b) { b.acquire().record({Outcome::throttled, 2min, "quota"}); });
    check("HTTP 503", 1min, [](const Breaker& b) {
        (void)b.call_with([] { return 503; }, [](int status) { return HttpAnswer(status, 1min); });
    });
}

TEST(an_adaptive_policy_sheds_what_is_over_the_accepted_rate) {
    Fixture f(Policy().consecutive_failures(1000).adaptive());
    CHECK(!f.breaker.snapshot().learned_rate && !f.breaker.snapshot().learned_limit);
    std::optional<Rejection> why;
    for (auto next_token = 0ms; f.clock.elapsed() < 5s; f.clock.advance(1ms)) {
        if (Permit permit = f.breaker.try_acquire(); !permit) {
            why = permit.rejection();
        } else if (f.clock.elapsed() < next_token) {
            permit.throttled();
        } else {
            next_token += 10ms;
            permit.success();
        }
    }
    CHECK(why && why->reason == Reason::shed && why->resource == Resource::rate);
    const Snapshot read = f.breaker.snapshot();
    CHECK(read.learned_rate > 0.0 && read.learned_rate < 1000.0 && read.streak_threshold == 1000u);
    CHECK(read.rejected_for(Reason::shed) == read.rejected);
}

TEST(a_stream_is_timed_by_its_gaps) {
    Fixture f(usual().slow_call(1s));
    for (const Duration gap : {900ms, 1100ms}) {
        (void)f.breaker.call([&](Permit& permit) {
            for (int i = 0; i < 3; i++) {
                permit.item_arrived();
                f.clock.advance(1min);
                permit.item_awaited();
                f.clock.advance(gap);
            }
        });
        CHECK_EQ(f.breaker.snapshot().successes, 1);
    }
    CHECK_EQ(f.breaker.snapshot().failures, 1);
}

TEST(a_permit_ends_once_wherever_it_is_moved) {
    Fixture f;
    {
        Permit first = f.breaker.acquire();
        Permit second = std::move(first);
        CHECK(!first && second && second.name() == "supplier");
        first.failure();
        std::thread([permit = std::move(second)]() mutable {
            permit.success();
            permit.failure();
        }).join();
        first = f.breaker.try_acquire();
        first = f.breaker.acquire();
    }
    const Snapshot totals = f.breaker.snapshot();
    CHECK(totals.admitted == 3 && totals.successes == 1 && totals.abandoned == 2);
}

TEST(a_permit_from_a_temporary_keeps_its_breaker) {
    OwnedPermit permit = Breaker("brief", Policy().call_timeout(1h)).acquire();
    CHECK(permit.name() == "brief" && permit.time_left() > 30min);
    permit.success();
}

TEST(a_rejection_says_why_and_outlives_its_breaker) {
    std::optional<Rejection> why;
    {
        Fixture f;
        f.trip();
        Permit refused = f.breaker.acquire();
        const Permit moved = std::move(refused);
        CHECK(!moved);
        why = moved.rejection();
        CHECK(why->not_before == f.clock.wall_time() + 10s);
        CHECK(f.breaker.call([] { CHECK(false); }).error().reason == Reason::open);
    }
    CHECK(why->name == "supplier" && why->retry_after == 10s && !why->resource);
    CHECK(why->message() == "\"supplier\" rejected the call: open; retry after 10s");
}

TEST(what_is_kept_of_a_rejected_call_outlives_its_breaker) {
    for (const std::string& called : {std::string("short"), std::string(200, 'n')}) {
        std::vector<Rejection> kept;
        std::optional<Name> alone;
        std::optional<Result<void, Rejection>> returned;
        std::string text;
        {
            const Breaker breaker(called);
            breaker.force_open().value();
            breaker.call([] {}, [&](const Rejection& why) { kept.push_back(why); });
            breaker.call([] {}, [&](Rejection why) { kept.push_back(std::move(why)); });
            breaker.call([] {}, [&](auto&& why) { kept.push_back(std::move(why)); });
            breaker.call([] {}, [&](auto&& why) { alone = std::move(why.name); });
            text = breaker.call([] { return std::string(); }, [](auto why) { return why.name; });
            returned.emplace(breaker.call([] {}));
        }
        CHECK(returned->error().name == called);
        kept.front() = kept.back();
        CHECK(kept.size() == 3 && *alone == called && text == called);
        for (const Rejection& why : kept) CHECK(why.name == called);
    }
}

TEST(a_result_has_its_own_copy_of_a_name_of_any_length) {
    std::vector<Result<std::string, Rejection>> results;
    std::string called;
    const auto work = [] { return std::string(100, 'v'); };
    for (char letter = '!'; letter <= '~'; letter++) {
        const Breaker breaker(called += letter);
        breaker.force_open().value();
        results.push_back(breaker.call(work));
    }
    auto kept = Breaker("b").call(work);
    for (std::size_t i = 0; i < results.size(); i++) {
        std::swap(kept, results[i]);
        CHECK(kept.error().name == called.substr(0, i + 1));
    }
    kept = results.front();
    CHECK(*kept == work() && *results.front() == work());
}

TEST(call_takes_void_move_only_and_self_reporting_work) {
    Fixture f;
    CHECK(f.breaker.call([] {}));
    CHECK(*f.breaker.call([] { return std::make_unique<int>(7); }).value() == 7);
    f.breaker.call([](Permit& permit) { permit.ignore(); }, [](const Rejection&) { CHECK(false); });
    const auto throttled = [](int status) {
        return Verdict(http_outcome(status), parse_retry_after("120"));
    };
    for (int i = 0; i < 3; i++) CHECK(*f.breaker.call_with([] { return 429; }, throttled) == 429);
    const Snapshot totals = f.breaker.snapshot();
    CHECK(totals.successes == 2 && totals.ignored == 1 && totals.time_left == 2min);
}

TEST(a_recursive_call_rides_on_its_probe) {
    Fixture f;
    f.trip();
    f.clock.advance(10s);
    const std::function<int(int)> depth = [&](int left) {
        return f.breaker.call([&] { return left ? 1 + depth(left - 1) : 0; }).value();
    };
    CHECK(depth(3) == 3 && f.breaker.state() == State::closed);
    CHECK_EQ(f.breaker.snapshot().successes, 1);
}

TEST(every_typed_setter_reaches_its_key) {
    const Breaker breaker("b", Policy()
                                   .consecutive_failures(off)
                                   .failure_count(7)
                                   .failure_rate(0.25)
                                   .min_calls(8)
                                   .window(2min)
                                   .slow_call(250ms)
                                   .call_timeout(3s)
                                   .cool_down(4s)
                                   .max_cool_down(5s)
                                   .jitter(0.1)
                                   .max_retry_after(1h)
                                   .probes(6)
                                   .close_after(9)
                                   .probe_lease(11s)
                                   .stall_after(12s)
                                   .dry_run());
    const std::map<std::string, std::string> expected = {{"consecutive_failures", "off"},
                                                         {"failure_count", "7"},
                                                         {"failure_rate", "0.25"},
                                                         {"min_calls", "8"},
                                                         {"window", "2m"},
                                                         {"slow_call", "250ms"},
                                                         {"call_timeout", "3s"},
                                                         {"cool_down", "4s"},
                                                         {"max_cool_down", "5s"},
                                                         {"jitter", "0.1"},
                                                         {"max_retry_after", "1h"},
                                                         {"probes", "6"},
                                                         {"close_after", "9"},
                                                         {"probe_lease", "11s"},
                                                         {"stall_after", "12s"},
                                                         {"dry_run", "true"}};
    for (const auto& [key, value] : expected) CHECK(*breaker.get(key) == value);
    CHECK(breaker.update(Policy().window_calls(50)) && *breaker.get("window_calls") == "50");
    CHECK(Breaker::create("b", Policy().max_staleness(1s).store_retry_delay(1s).store_timeout(1s)));
}

TEST(bad_settings_are_errors_that_name_the_key) {
    CHECK(says(Breaker::create("b", Policy().consecutive_failures(-1)).error(), "failures = -1"));
    CHECK(says(Breaker::create("b", Policy().cool_down(-5s)).error(), "cool_down"));
    CHECK(says(Breaker::create("b", Policy().jitter(std::stod("nan"))).error(), "jitter"));
    CHECK(says(Registry::create(Policy().set("probs", "1")).error(), "\"probes\""));
    CHECK(says(Limits::create("l", LimitKeys().max_requests(-1)).error(), "max_requests"));
    CHECK_EQ(Breaker("b").update(Policy().probes(99)).error().status(), TRIPWORD_ERROR_SETTING);
}

TEST(a_nul_in_a_string_is_refused_and_never_cuts_it_short) {
    const std::string key("a\0b", 3);
    const Registry registry;
    CHECK(says(registry.get(key).error(), "NUL") && says(Breaker::create(key).error(), "NUL"));
    CHECK(says(registry.acquire_any({key}).error(), "NUL"));
    CHECK(says(Breaker::create("b", Policy().host(key)).error(), "NUL"));
    CHECK(registry[std::string_view("abc").substr(0, 2)].name() == "ab" && registry.size() == 1);
}

TEST(slots_and_permits_give_their_limits_back) {
    const Limits limits("cluster",
                        LimitKeys().max_requests(1).max_connections(1).max_retries(0).high(
                            LimitKeys().max_requests(2)));
    const Breaker breaker("b", Policy().limits(limits));
    {
        std::vector<Slot> pool;
        pool.push_back(limits.acquire(Resource::connection));
        CHECK(limits.try_acquire(Resource::connection).rejection().resource ==
              Resource::connection);
        CHECK(breaker.try_acquire(Attempt().retry()).rejection().resource == Resource::retry);
        const Permit held = breaker.acquire(Attempt().timeout(5ms));
        CHECK(breaker.acquire().rejection().reason == Reason::overloaded);
        CHECK(breaker.acquire(Attempt().priority(Priority::high)));
        CHECK(breaker.limits().value().usage(Resource::request).remaining == 0u);
    }
    CHECK(limits.usage(Resource::request).in_use + limits.usage(Resource::connection).in_use == 0);
    CHECK(limits.update(LimitKeys()
                            .max_pending_requests(4)
                            .pending_timeout(2s)
                            .max_connection_pools(3)
                            .retry_budget_percent(12.5)
                            .min_retry_concurrency(1)));
    CHECK(*limits.get("retry_budget_percent") == "12.5" &&
          *limits.get("max_requests", Priority::high) == "2");
    CHECK(limits.replace({}) && !limits.usage(Resource::request).limit && !Breaker("b").limits());
}

TEST(a_registry_hands_out_shared_breakers_and_the_first_that_admits) {
    const char* directory = temporary_directory();
    const char* file =
        write_file(directory, "t.toml", "[defaults]\ncool_down = \"1h\"\n[limits.pool]\n");
    const Registry hosts = Registry::from_file(file, Policy().consecutive_failures(1), 2).value();
    std::vector<std::string> opened;
    hosts.on_transition([&](const Transition& event) { opened.push_back(event.name); });
    CHECK(!hosts.find("a") && hosts.limits("pool").value().name() == "pool");
    CHECK(hosts["a"] == hosts["a"] && hosts.find("a"));
    hosts["a"].acquire().failure();
    const std::vector<std::string> both = {"a", "b"};
    auto permit = hosts.acquire_any(both);
    CHECK(permit && permit->name() == "b");
    permit->failure();
    CHECK(opened == both && hosts.snapshots().at("b").state == State::open);
    CHECK(hosts.acquire_any({"a", "b"}).error().rejection()->reason == Reason::no_endpoint);
    CHECK_EQ(hosts.get("c").error().status(), TRIPWORD_ERROR_FULL);
    write_file(directory, "t.toml", "[defaults]\nprobes = 0\n");
    CHECK(says(hosts.reload().error(), "t.toml:2"));
}

TEST(host_scope_and_manual_control) {
    const Policy shared = Policy().host(temporary_directory());
    const Breaker one("b", shared), other("b", shared);
    CHECK(one != other && one.force_open() && other.state() == State::forced_open);
    CHECK(one.force_closed() && other.state() == State::forced_closed);
    CHECK(other.reset() && one.state() == State::closed && one.snapshot().scope == Scope::host);
}

TEST(limits_share_a_host_and_budget_retries_by_rate) {
    const LimitKeys shared = LimitKeys().host(temporary_directory()).max_connections(1);
    const Limits one("db", shared), other("db", shared);
    const Slot slot = one.acquire(Resource::connection);
    CHECK(slot && !other.try_acquire(Resource::connection) && *other.get("scope") == "host");
    CHECK(one.update(LimitKeys().retry_ratio(1.0).min_retries_per_second(0.0)));
    CHECK(!one.try_acquire(Resource::retry) && one.try_acquire(Resource::request));
    CHECK(one.try_acquire(Resource::retry));
}

TEST(transitions_are_logged_and_scraped) {
    std::vector<std::string> lines;
    set_log(LogLevel::info, [&](LogLevel, const char* line) { lines.push_back(line); });
    Fixture f;
    f.trip();
    set_log(LogLevel::none);
    CHECK(lines.size() == 1 && contains(lines[0].c_str(), name(Cause::consecutive_failures)));
    Scrape scrape;
    int samples = 0;
    scrape.add(f.breaker).add(Registry()).add(Limits("l", {}));
    scrape.samples([&](const tripword_sample&) { samples++; });
    CHECK(samples > 0 && contains(scrape.prometheus().c_str(), "outcome=\"failure\"} 3"));
}

TEST(a_rejected_job_is_deferred_until_its_lifetime_is_spent) {
    Fixture f;
    f.trip();
    const Time now = f.clock.wall_time();
    const Rejection why = f.breaker.acquire().rejection();
    const Deferral first = Deferral::after({}, why, 1min, now + 1s, now).value();
    CHECK(first.due() == now + 10s && first.reason() == Reason::open && f.breaker.flush() &&
          flush_all());
    const Deferral carried = Deferral::from_json(first.to_json()).value();
    const Deferral second = Deferral::after(carried, why, 1min, now + 1h, now + 10s).value();
    CHECK(second.due() == now + 1min && second.first_deferred() == now && second.count() == 2);
    CHECK_EQ(Deferral::after(second, why, 1min, {}, now + 1min).error().status(),
             TRIPWORD_DEFERRAL_EXHAUSTED);
}

#ifdef __cpp_exceptions
namespace {

template <class Exception, class Work>
bool throws(Work work) {
    try {
        work();
    } catch (const Exception&) {
        return true;
    }
    return false;
}

int time_out() { throw std::range_error("timed out"); }

}  // namespace

TEST(an_exception_fails_the_call_and_reaches_its_caller_past_a_broken_listener) {
    Fixture f;
    int heard = 0;
    f.breaker.on_transition(
        [](const Transition&) { throw std::logic_error("as this test expects"); });
    f.breaker.on_transition([&](const Transition&) { heard++; });
    const auto fallback = [](const Rejection&) { return -1; };
    CHECK(throws<std::range_error>([&] { (void)f.breaker.call(time_out); }));
    CHECK(throws<std::range_error>([&] { f.breaker.call(time_out, fallback); }));
    CHECK(throws<std::range_error>([&] {
        const Permit permit = f.breaker.acquire();
        time_out();
    }));
    CHECK(heard == 1 && f.breaker.call(time_out, fallback) == -1);
    CHECK(throws<Rejected>([&] { f.breaker.call(time_out).value(); }));

    f.clock.advance(10s);
    CHECK(throws<std::range_error>([&] { (void)f.breaker.call(time_out); }));
    CHECK(f.breaker.snapshot().failed_rounds == 1 && !f.breaker.acquire());
}

TEST(an_exceptions_label_is_its_class_and_never_its_message) {
    const auto label_of = [](auto work) {
        Fixture f(Policy().consecutive_failures(1));
        try {
            work(f.breaker);
        } catch (...) {
            return f.breaker.snapshot().last_failure;
        }
        return std::string_view("nothing was thrown");
    };
    CHECK(label_of([](const Breaker& b) { (void)b.call(time_out); }) == "std::range_error");
    CHECK(label_of([](const Breaker& b) { (void)b.call([] { throw 7; }); }) == "int");
    CHECK(label_of([](const Breaker& b) { b.acquire().run(time_out); }) == "exception");
}

TEST(a_call_whose_thread_ends_is_abandoned) {
    Fixture f;
    std::thread([&] { (void)f.breaker.call([] { pthread_exit(nullptr); }); }).join();
    CHECK_EQ(f.breaker.snapshot().abandoned, 1);
}

TEST(an_inner_rejection_is_ignored_and_gets_no_fallback) {
    Fixture outer, inner;
    inner.trip();
    const auto nested = [&] { return inner.breaker.call(time_out).value(); };
    CHECK(
        throws<Rejected>([&] { outer.breaker.call(nested, [](const Rejection&) { return 0; }); }));
    CHECK(outer.breaker.snapshot().ignored == 1 && outer.breaker.snapshot().failures == 0);
}

TEST(constructors_and_misuse_throw) {
    CHECK(throws<Error>([] { Breaker("b", Policy().probes(0)); }));
    Breaker moved("b");
    const Breaker kept = std::move(moved);
    CHECK(throws<Error>([&] { (void)moved.acquire(); }));
    CHECK(throws<Error>([&] { kept.acquire().rejection(); }));
    CHECK(throws<Error>([&] { Slot().rejection(); }));
    CHECK(throws<Error>([&] { kept.call([] {}).error(); }));
}
#endif
