// The C++ header beside the C API that it wraps. Usage: bench_cpp HOST_DIRECTORY [ROW_FILTER]
#include <tripword.hpp>

#include "steps.h"

namespace {

using namespace std::chrono_literals;
using tripword::Breaker;
using tripword::Limits;
using tripword::Pool;

template <class Subject, auto Step>
void loop(void* subject, std::size_t, std::size_t calls) {
    for (std::size_t i = 0; i < calls; i++) Step(*static_cast<const Subject*>(subject), i);
}

template <auto Cpp, auto C, class Subject>
void versus(const std::string& what, Subject subject) {
    const contender both[] = {{"tripword", loop<Subject, Cpp>, &subject},
                              {"the C API", loop<Subject, C>, &subject}};
    for (std::size_t threads : {1, 2}) row("C++", what.c_str(), threads, both, 2);
}

template <auto Step, class Subject>
STEP void in_c(const Subject& subject, std::size_t) {
    Step(subject.c_handle());
}

constexpr auto c_permit = in_c<succeed, Breaker>;

STEP void cpp_permit(const Breaker& breaker, std::size_t) {
    auto permit = breaker.acquire();
    if (!permit) abort();
    permit.success();
}

STEP void cpp_call(const Breaker& breaker, std::size_t i) {
    use(breaker.call([i] { return i; }).value());
}

STEP void cpp_fallback(const Breaker& breaker, std::size_t i) {
    use(breaker.call([i] { return i; }, [](const auto& why) { return why.name.size(); }));
}

STEP void c_rejected(const Breaker& breaker, std::size_t) {
    tripword_permit permit;
    tripword_rejection rejection;
    if (tripword_acquire(breaker.c_handle(), &permit, &rejection) != TRIPWORD_REJECTED) abort();
}

STEP void cpp_rejected(const Breaker& breaker, std::size_t) {
    if (breaker.acquire()) abort();
}

STEP void cpp_call_rejected(const Breaker& breaker, std::size_t i) {
    use(breaker.call([i] { return i; }).error().name.size());
}

// The whole result leaves the function that made the call.
STEP void cpp_call_kept(const Breaker& breaker, std::size_t i) {
    const auto result = breaker.call([i] { return i; });
    asm volatile("" : : "r"(&result) : "memory");
}

STEP void cpp_throttled(const Breaker& breaker, std::size_t i) {
    breaker.acquire().throttled(1s);
    cpp_permit(breaker, i);
}

STEP void cpp_over_quota(const Breaker& breaker, std::size_t) {
    if (auto permit = breaker.try_acquire()) permit.record(tripword::Outcome{answer_by_quota()});
}

STEP void cpp_slot(const Limits& limits, std::size_t) {
    if (!limits.acquire()) abort();
}

STEP void cpp_wait(const Limits& limits, std::size_t) {
    if (!*limits.acquire_async([] { abort(); }).poll()) abort();
}

STEP void cpp_endpoint(const Pool& pool, std::size_t) {
    auto permit = pool.acquire();
    use(permit->name().size());
    permit->success();
}

STEP void cpp_pool_call(const Pool& pool, std::size_t) {
    use(pool.call([](std::string_view endpoint) { return endpoint.size(); }).value());
}

std::vector<std::string> keys;

STEP void c_registry(const tripword::Registry& registry, std::size_t i) {
    tripword_breaker* breaker;
    must(tripword_registry_get(registry.c_handle(), keys[i % 128].c_str(), &breaker));
    succeed(breaker);
    tripword_breaker_free(breaker);
}

STEP void cpp_registry(const tripword::Registry& registry, std::size_t i) {
    cpp_call(registry[keys[i % 128]], i);
}

}  // namespace

int main(int argc, char** argv) {
    if (argc < 2) return 2;
    row_filter = argv[2];
    tripword::set_log(tripword::LogLevel::none);

    // Too long a name for std::string to hold without allocating.
    Breaker breaker("stock.supplier.example",
                    tripword::Policy().consecutive_failures(1).cool_down(1h));
    versus<cpp_permit, c_permit>("permit, success", breaker);
    versus<cpp_call, c_permit>("call(f), success", breaker);
    versus<cpp_fallback, c_permit>("call(f, fallback), success", breaker);
    breaker.acquire().failure();
    versus<cpp_rejected, c_rejected>("permit, rejected", breaker);
    versus<cpp_call_rejected, c_rejected>("call(f), rejected", breaker);
    versus<cpp_fallback, c_rejected>("call(f, fallback), rejected", breaker);
    versus<cpp_call_kept, c_rejected>("call(f), rejected, the result kept", breaker);

    versus<cpp_call, c_permit>("watched call", Breaker::adopt(watched_breaker()));
    versus<cpp_throttled, in_c<throttle_then_succeed, Breaker>>(
        "a throttle and a success, fixed policy", Breaker::adopt(fixed_breaker()));
    versus<cpp_over_quota, in_c<try_over_quota, Breaker>>("shed by the learned pace",
                                                          Breaker::adopt(paced_breaker()));

    for (const std::size_t count : {10u, 1000u}) {
        const Pool pool = Pool::adopt(pool_of(count));
        const std::string size = std::to_string(count) + " endpoints";
        versus<cpp_endpoint, in_c<call_endpoint, Pool>>("pool, pick and outcome, " + size, pool);
        versus<cpp_pool_call, in_c<call_endpoint, Pool>>("pool, call(f), " + size, pool);
    }

    const auto slot_rows = versus<cpp_slot, in_c<hold_slot, Limits>, Limits>;
    const Limits local = Limits::adopt(limits_in("process", nullptr));
    slot_rows("take and release a slot", local);
    versus<cpp_wait, in_c<await_free_slot, Limits>>("a wait for a free slot", local);
    slot_rows("a slot of a host's limits", Limits::adopt(limits_in("host", argv[1])));
    if (const char* store = getenv("TRIPWORD_TEST_VALKEY")) {
        slot_rows("a slot of a fleet's limits", Limits::adopt(limits_in("fleet", store)));
    }

    tripword::Registry registry;
    while (keys.size() < 128) keys.push_back("host-" + std::to_string(keys.size()) + ".example");
    versus<cpp_registry, c_registry>("registry lookup and call", registry);
}
