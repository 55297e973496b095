// Waits in an event loop, and shared limits. This file is built with exceptions and without.
#include <poll.h>
#include <unistd.h>

#include <deque>
#include <thread>
#include <tripword.hpp>

#include "../check.h"

using namespace std::chrono_literals;
using namespace tripword;

static_assert(std::is_nothrow_default_constructible_v<Permit> &&
              std::is_nothrow_default_constructible_v<OwnedPermit> &&
              std::is_nothrow_default_constructible_v<Slot> &&
              std::is_nothrow_default_constructible_v<Wait<Slot>>);

namespace {

// Each wake writes its caller's number to a pipe.
class Loop {
public:
    Loop() { CHECK_EQ(pipe(ends_), 0); }
    Loop(const Loop&) = delete;
    ~Loop() { close(ends_[0]), close(ends_[1]); }

    auto wake(std::size_t caller) const {
        return [=, to = ends_[1]] { CHECK_EQ(write(to, &caller, sizeof caller), sizeof caller); };
    }

    std::size_t next() const {
        pollfd readable = {ends_[0], POLLIN, 0};
        std::size_t caller;
        CHECK_EQ(poll(&readable, 1, 100'000), 1);
        CHECK_EQ(read(ends_[0], &caller, sizeof caller), sizeof caller);
        return caller;
    }

    template <class Granted>
    Result<Granted, Rejection> answer_to(Wait<Granted>& wait) const {
        for (;; next()) {
            if (auto answer = wait.poll()) return std::move(*answer);
        }
    }

private:
    int ends_[2];
};

LimitKeys one_slot() {
    return LimitKeys().max_requests(1).max_pending_requests(1000).pending_timeout(1h);
}

// The slot is free only once `first` has given it back, wherever `second` is.
void check_one_slot_is_shared(const Limits& first, const Limits& second) {
    const Loop loop;
    Slot held = first.acquire();
    CHECK(held && !second.acquire(Resource::request, Attempt().timeout(300ms)));
    auto wait = second.acquire_async(loop.wake(0));
    CHECK(!wait.poll());
    held.release();
    const Slot passed_on = loop.answer_to(wait).value();
    CHECK(passed_on && first.try_acquire().rejection().resource == Resource::request);
}

}  // namespace

TEST(a_connection_holds_nothing_until_it_is_given_a_permit_and_a_slot) {
    const Limits limits("cluster", one_slot());
    const Breaker breaker("b");
    struct {
        Permit permit;
        OwnedPermit owned;
        Slot slot;
        Wait<Slot> wait;
    } connection;
    CHECK(!connection.permit && !connection.owned && !connection.slot && !connection.wait.poll());
    connection.permit.failure();
    CHECK(connection.owned.name().empty() && !connection.permit.is_probe());
    connection.permit = breaker.acquire();
    connection.slot = limits.acquire();
    CHECK(connection.permit && !limits.try_acquire());
    connection = {};
    CHECK(limits.try_acquire() && breaker.snapshot().abandoned == 1);
}

TEST(one_loop_serves_its_callers_in_order_while_other_threads_end_their_calls) {
    constexpr std::size_t CALLERS = 300;
    const Loop loop;
    const Limits limits("cluster", one_slot());
    const Breaker breaker("b", Policy().limits(limits));
    Permit first = breaker.acquire();
    std::vector<Wait<OwnedPermit>> waits;
    std::deque<std::size_t> expected;
    for (std::size_t i = 0; i < CALLERS; i++) {
        CHECK(!waits.emplace_back(breaker.acquire_async(loop.wake(i))).poll());
        if (i % 3 != 1) expected.push_back(i);
    }
    first.success();
    while (!expected.empty()) {
        const std::size_t caller = loop.next();
        auto answer = waits[caller].poll();
        if (!answer) continue;
        CHECK(caller == expected.front() && !waits[caller].is_pending() && !waits[caller].poll());
        expected.pop_front();
        std::thread worker([permit = std::move(*answer).value()]() mutable { permit.success(); });
        // It gives up just as its turn comes.
        if (caller % 3 == 0) waits[caller + 1] = {};
        worker.join();
    }
    const Snapshot totals = breaker.snapshot();
    CHECK(totals.admitted == 201 && totals.successes == 201 && totals.rejected == 0);
    CHECK(limits.usage(Resource::request).peak == 1 && limits.usage(Resource::request).in_use == 0);
    CHECK_EQ(limits.usage(Resource::pending).in_use, 0);
}

TEST(a_wait_in_a_pool_times_out_and_its_rejection_outlives_both) {
    const Loop loop;
    const Limits limits("cluster", one_slot());
    const auto pool = [&] { return Pool("search", {"a", "b"}, Policy().limits(limits)); };
    Slot held = limits.acquire();
    auto wait = pool().acquire_async(loop.wake(0), {}, Attempt().timeout(20ms));
    const auto refused = loop.answer_to(wait);
    wait = pool().acquire_async(loop.wake(0), {"a"});
    CHECK(refused.error().name == "search" && refused.error().reason == Reason::overloaded);
    CHECK(!wait.poll());
    held.release();
    CHECK(loop.answer_to(wait).value().name() == "b");
}

TEST(host_limits_pass_a_slot_between_their_users) {
    const LimitKeys keys = one_slot().host(temporary_directory());
    check_one_slot_is_shared(Limits("db", keys), Limits("db", keys));
}

TEST(fleet_limits_pass_a_slot_between_their_replicas) {
    const char* const url = std::getenv("TRIPWORD_TEST_VALKEY");
    CHECK(url && "run this under scripts/with-servers");
    const LimitKeys keys = one_slot().fleet(url).lease(1min).set("store_timeout", "1m");
    const char* const called = temporary_directory();
    check_one_slot_is_shared(Limits(called, keys), Limits(called, keys));
}
