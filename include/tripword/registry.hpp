// One breaker per key. Include <tripword.hpp>.
#ifndef TRIPWORD_REGISTRY_HPP
#define TRIPWORD_REGISTRY_HPP

#include <initializer_list>
#include <map>

#include "breaker.hpp"

namespace tripword {

// One breaker per key, made on first use. At its bound a new key evicts a closed breaker, an idle
// one first; one that is cooling down, forced or held stays. Copies share the registry.
class Registry {
public:
    // `policy` applies to each breaker. A `max_breakers` of 0 means the default.
    static Result<Registry> create(const Policy& policy = {}, std::uint32_t max_breakers = 0) {
        return from_file(static_cast<const char*>(nullptr), policy, max_breakers);
    }

    // The file's keys stand over those of `policy`.
    static Result<Registry> from_file(const Text& file, const Policy& policy = {},
                                      std::uint32_t max_breakers = 0) {
        const auto raw = policy.to_c();
        if (!raw) return raw.error();
        const auto make = [&](const char* path, tripword_registry** out) {
            return tripword_registry_new(raw->get(), path, max_breakers, out);
        };
        return detail::fetch<tripword_registry>("file", file, make, adopt);
    }

    explicit Registry(const Policy& policy = {}, std::uint32_t max_breakers = 0)
        : Registry(create(policy, max_breakers).value()) {}

    // Takes over a handle of the C API.
    static Registry adopt(tripword_registry* handle) { return Registry(handle); }
    const tripword_registry* c_handle() const noexcept { return handle_.get(); }

    // The breaker for `key`. It fails if there is no room, or if the scope cannot be opened.
    Result<Breaker> get(const Text& key) const {
        return look_up(tripword_registry_get, key, Breaker::adopt);
    }
    Breaker operator[](const Text& key) const { return get(key).value(); }

    // The breaker for `key`, only if it exists.
    Result<Breaker> find(const Text& key) const {
        return look_up(tripword_registry_find, key, Breaker::adopt);
    }

    // The limits of the config file's [limits."name"] table.
    Result<Limits> limits(const Text& called) const {
        return look_up(tripword_registry_limits, called, Limits::adopt);
    }

    // A permit from the first of `keys` that admits the call. If all refuse, the error's
    // rejection() has Reason::no_endpoint, and the name and hint of the one that is due back first.
    template <class Keys = std::initializer_list<Text>>
    Result<OwnedPermit> acquire_any(const Keys& keys, const Attempt& attempt = {}) const {
        const std::vector<Text> texts(std::begin(keys), std::end(keys));
        std::vector<const char*> pointers;
        for (const Text& key : texts) {
            if (!key.is_whole()) return detail::holds_nul("a key");
            pointers.push_back(key.c_str());
        }
        return OwnedPermit::chosen_by([&](auto... out) {
            return tripword_acquire_any(c_handle(), pointers.data(), pointers.size(),
                                        attempt.c_attempt(), out...);
        });
    }

    std::size_t size() const noexcept { return tripword_registry_size(c_handle()); }

    // A snapshot of each breaker, by key.
    std::map<std::string, Snapshot> snapshots() const {
        std::map<std::string, Snapshot> all;
        const auto add = [](void* to, const char* key, const tripword_snapshot* raw) noexcept {
            static_cast<decltype(all)*>(to)->emplace(key, Snapshot(*raw));
        };
        detail::expect(tripword_registry_snapshots(c_handle(), add, &all));
        return all;
    }

    // Adds a listener to every breaker, present and future: see Breaker::on_transition.
    template <class Listener>
    void on_transition(Listener listener) const {
        detail::expect(tripword_registry_on_transition(c_handle(), detail::notify<Listener>,
                                                       new Listener(std::move(listener)),
                                                       detail::destroy<Listener>));
    }

    // Reads the config file again, and applies it to the live breakers, which keep their state. A
    // bad file changes nothing.
    Status reload() const { return detail::checked(tripword_registry_reload(c_handle())); }

private:
    explicit Registry(tripword_registry* handle) : handle_(handle, tripword_registry_free) {}

    template <class Out, class Wrap>
    Result<std::invoke_result_t<Wrap, Out*>> look_up(
        tripword_status (*ask)(const tripword_registry*, const char*, Out**), const Text& key,
        Wrap wrap) const {
        const auto bound = [&](const char* text, Out** out) { return ask(c_handle(), text, out); };
        return detail::fetch<Out>("key", key, bound, wrap);
    }

    std::shared_ptr<tripword_registry> handle_;
};

}  // namespace tripword

#endif
