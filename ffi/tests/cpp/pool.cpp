// A pool, in C++. This file is built with exceptions and without.
#include <tripword.hpp>

#include "../check.h"

using namespace std::chrono_literals;
using namespace tripword;

TEST(a_pool_moves_calls_off_an_endpoint_that_fails) {
    const ManualClock clock;
    const Pool pool("search", {"a", "b"},
                    Policy().consecutive_failures(1).cool_down(1min).clock(clock));
    int events = 0;
    pool.on_transition([&](const Transition&) { events++; });
    const auto echo = [](std::string_view endpoint) { return std::string(endpoint); };
    const auto judge = [](const std::string& at) {
        return at == "a" ? Outcome::failure : Outcome::success;
    };
    const auto permit = pool.acquire({"a"});
    CHECK(permit->name() == "b");
    for (int i = 0; i < 50; i++) CHECK(pool.call_with(echo, judge));
    CHECK(*pool.call(echo) == "b" && pool.call([](std::string_view) {}) && events == 1);
    CHECK(pool.endpoints()[0].state == State::open && pool["a"].snapshot().failures == 1);
    CHECK_HAS(Scrape().add(pool).prometheus().c_str(), "tripword_pool_turned_away_total");

    CHECK(pool.set_endpoints({"a"}) && !pool.set_endpoints({}) && !pool.find("b"));
    CHECK(pool.try_acquire().error().rejection()->reason == Reason::no_endpoint);
    CHECK(pool.call(echo).error().reason == Reason::no_endpoint);
    CHECK(!Pool::create("search", {std::string("a\0b", 3)}));
}
