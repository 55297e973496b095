// Calls spread over endpoints. Include <tripword.hpp>.
#ifndef TRIPWORD_POOL_HPP
#define TRIPWORD_POOL_HPP

#include <vector>

#include "breaker.hpp"

namespace tripword {

// How one endpoint of a pool is doing.
struct Endpoint {
    std::string name;
    State state;
    // Whether it gets only trial calls.
    bool ejected;
    std::uint32_t in_flight;
    std::optional<std::chrono::microseconds> latency;
    double success_rate;
    std::uint64_t ejections;
};

// Spreads calls over endpoints that serve the same thing, with a breaker for each, and ejects one
// that fails clearly more than its peers. Copies share the pool. It never repeats a call.
class Pool {
public:
    using Names = std::vector<std::string>;

    // `policy` applies to the breaker of each endpoint.
    static Result<Pool> create(const Text& called, const Names& list, const Policy& policy = {}) {
        const auto raw = policy.to_c();
        if (!raw) return raw.error();
        const auto names = to_c(list);
        if (!names) return names.error();
        const auto make = [&](const char* text, tripword_pool** out) {
            return tripword_pool_new(text, names->data(), names->size(), raw->get(), out);
        };
        return detail::fetch<tripword_pool>("name", called, make, adopt);
    }

    Pool(const Text& called, const Names& list, const Policy& policy = {})
        : Pool(create(called, list, policy).value()) {}

    // Takes over a handle of the C API.
    static Pool adopt(tripword_pool* handle) { return Pool(handle); }
    const tripword_pool* c_handle() const noexcept { return handle_.get(); }

    // A permit whose name() is the endpoint to call: none of `avoid`, unless nothing else is left.
    // If every breaker refuses, the error's rejection() has Reason::no_endpoint.
    Result<OwnedPermit> acquire(const Names& avoid = {}, const Attempt& how = {}) const {
        return admit(tripword_pool_acquire, avoid, how);
    }

    // acquire() that never waits.
    Result<OwnedPermit> try_acquire(const Names& avoid = {}, const Attempt& how = {}) const {
        return admit(tripword_pool_try_acquire, avoid, how);
    }

    // acquire() for an event loop: see Wait.
    template <class Wake>
    Wait<OwnedPermit> acquire_async(Wake wake, const Names& avoid = {},
                                    const Attempt& how = {}) const {
        auto names = to_c(avoid).value();
        return {std::move(wake), tripword_pool_acquire_async, c_handle(), names.data(),
                names.size(), how.c_attempt()};
    }

    // Guards `work(std::string_view endpoint)`, as Breaker::call does.
    template <class Work>
    auto call(Work&& work) const {
        return call_with(std::forward<Work>(work), detail::Succeeds());
    }

    // call(), with a classifier: see Breaker::call_with.
    template <class Work, class Classify,
              class Value = std::decay_t<std::invoke_result_t<Work, std::string_view>>>
    Result<Value, Rejection> call_with(Work&& work, Classify&& classify) const {
        OwnedPermit permit;
        permit.ask([&](tripword_rejection* why) {
            return permit.adopt([&](auto... out) {
                return tripword_pool_acquire(c_handle(), nullptr, 0, nullptr, out..., why);
            });
        });
        const auto bound = [&] { return std::invoke(std::forward<Work>(work), permit.name()); };
        return detail::result_of(permit, bound, classify);
    }

    // Replaces the list. Those that stay keep their history, and calls in flight end as usual.
    Status set_endpoints(const Names& list) const {
        const auto names = to_c(list);
        if (!names) return names.error();
        const auto status = tripword_pool_set_endpoints(c_handle(), names->data(), names->size());
        return detail::checked(status);
    }

    // The breaker of `endpoint`, if it is in the list.
    Result<Breaker> find(const Text& endpoint) const {
        const auto get = [&](const char* text, tripword_breaker** out) {
            return tripword_pool_breaker(c_handle(), text, out);
        };
        return detail::fetch<tripword_breaker>("endpoint", endpoint, get, Breaker::adopt);
    }
    Breaker operator[](const Text& endpoint) const { return find(endpoint).value(); }

    std::vector<Endpoint> endpoints() const {
        std::vector<Endpoint> all;
        const auto add = [](void* to, const tripword_endpoint* raw) noexcept {
            static_cast<decltype(all)*>(to)->push_back(
                {raw->name, static_cast<State>(raw->state), raw->ejected, raw->in_flight,
                 detail::unless_none<std::chrono::microseconds>(raw->latency_us),
                 raw->success_rate, raw->ejections});
        };
        detail::expect(tripword_pool_endpoints(c_handle(), add, &all));
        return all;
    }

    // Adds a listener for each endpoint's changes of state, ejections and returns.
    template <class Listener>
    void on_transition(Listener listener) const {
        detail::expect(tripword_pool_on_transition(c_handle(), detail::notify<Listener>,
                                                   new Listener(std::move(listener)),
                                                   detail::destroy<Listener>));
    }

private:
    explicit Pool(tripword_pool* handle) : handle_(handle, tripword_pool_free) {}

    static Result<std::vector<const char*>> to_c(const Names& list) {
        std::vector<const char*> names;
        for (const std::string& each : list) {
            if (!Text(each).is_whole()) return detail::holds_nul("an endpoint");
            names.push_back(each.c_str());
        }
        return names;
    }

    Result<OwnedPermit> admit(decltype(tripword_pool_acquire)* ask, const Names& avoid,
                              const Attempt& how) const {
        const auto names = to_c(avoid);
        if (!names) return names.error();
        return OwnedPermit::chosen_by([&](auto... out) {
            return ask(c_handle(), names->data(), names->size(), how.c_attempt(), out...);
        });
    }

    std::shared_ptr<tripword_pool> handle_;
};

}  // namespace tripword

#endif
