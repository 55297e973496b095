// Resource limits. Include <tripword.hpp>.
#ifndef TRIPWORD_LIMITS_HPP
#define TRIPWORD_LIMITS_HPP

#include <charconv>
#include <vector>

#include "wait.hpp"

namespace tripword {

// The values of keys. Each may be `off`.
using Count = std::optional<std::int64_t>;
using Number = std::optional<double>;
using Span = std::optional<Duration>;

namespace detail {

inline std::string spell(Count count) { return count ? std::to_string(*count) : "off"; }
inline std::string spell(Span span) { return span ? std::to_string(span->count()) + "ms" : "off"; }

inline std::string spell(Number number) {
    if (!number) return "off";
    // Not to_string, whose decimal point follows the locale.
    char digits[32];
    return {digits, std::to_chars(digits, digits + sizeof digits, *number).ptr};
}

// Keys and values, which the library checks when they are used.
class Pairs {
public:
    void add(std::string key, std::string value) {
        pairs_.emplace_back(std::move(key), std::move(value));
    }

    template <class Set>
    Status apply(Set set) const {
        for (const auto& [key, value] : pairs_) {
            if (!Text(key).is_whole()) return holds_nul("a key");
            if (!Text(value).is_whole()) return holds_nul(key);
            if (const auto status = set(key.c_str(), value.c_str())) return last_error(status);
        }
        return std::monostate();
    }

private:
    std::vector<std::pair<std::string, std::string>> pairs_;
};

// What a permit and a slot keep of the answer that they were given.
class Answer {
public:
    bool is_rejected() const noexcept { return status_ == TRIPWORD_REJECTED; }

    // Only if it was rejected.
    Rejection rejection() const { return Rejection(c_rejection()); }

    // The same, with a name that is borrowed from whoever refused.
    const tripword_rejection& c_rejection() const {
        if (!is_rejected()) raise_misuse("it was not rejected");
        return rejection_;
    }

protected:
    // A granted call pays nothing for the rejection, which is left unset.
    Answer() noexcept {}
    explicit Answer(tripword_status status) noexcept : status_(status) {}
    Answer(const Answer& other) noexcept { *this = other; }
    ~Answer() = default;

    Answer& operator=(const Answer& other) noexcept {
        status_ = other.status_;
        if (is_rejected()) rejection_ = other.rejection_;
        return *this;
    }

    template <class Ask>
    TRIPWORD_INLINE void ask(Ask question) {
        status_ = question(&rejection_);
        if (status_ > TRIPWORD_REJECTED) raise_last(status_);
    }

private:
    tripword_status status_;
    tripword_rejection rejection_;
};

}  // namespace detail

// The keys that limits are made from or changed by. A bad value is reported when they are used.
class LimitKeys {
public:
    // Calls in flight.
    LimitKeys& max_requests(Count value) { return put("max_requests", value); }
    // Callers that may wait for a request or connection slot.
    LimitKeys& max_pending_requests(Count value) { return put("max_pending_requests", value); }
    // The longest that a caller waits.
    LimitKeys& pending_timeout(Span value) { return put("pending_timeout", value); }
    // Open connections.
    LimitKeys& max_connections(Count value) { return put("max_connections", value); }
    // Connection pools.
    LimitKeys& max_connection_pools(Count value) { return put("max_connection_pools", value); }
    // Retries in flight.
    LimitKeys& max_retries(Count value) { return put("max_retries", value); }
    // Limits retries to this percentage of requests and pending callers, in place of max_retries.
    LimitKeys& retry_budget_percent(Number value) { return put("retry_budget_percent", value); }
    // The retries that the budget allows however thin the traffic is.
    LimitKeys& min_retry_concurrency(Count value) { return put("min_retry_concurrency", value); }
    // Limits the retries started in the last 10 s to this fraction of the first attempts.
    LimitKeys& retry_ratio(Number value) { return put("retry_ratio", value); }
    // The retries that retry_ratio allows however thin the traffic is.
    LimitKeys& min_retries_per_second(Number value) { return put("min_retries_per_second", value); }

    // Shares the counts with this machine's other limits of the same name, through `directory`.
    LimitKeys& host(std::string directory) {
        return set("scope", "host").set("store", std::move(directory));
    }

    // Shares the ceilings with other replicas, through the store at `url`.
    LimitKeys& fleet(std::string url) { return set("scope", "fleet").set("store", std::move(url)); }
    LimitKeys& lease(Span value) { return put("lease", value); }

    // Gives Priority::high the keys of `keys`. It inherits none from the default priority.
    LimitKeys& high(const LimitKeys& keys) { return high_ = keys.default_, *this; }

    // Sets a key by name, to text such as "100", "250ms" or "off".
    LimitKeys& set(std::string key, std::string value) {
        return default_.add(std::move(key), std::move(value)), *this;
    }

private:
    friend class Limits;
    using Handle = detail::Owned<tripword_limit_keys, tripword_limit_keys_free>;

    template <class Value>
    LimitKeys& put(const char* key, Value value) {
        return set(key, detail::spell(value));
    }

    Result<Handle> to_c() const {
        Handle keys(tripword_limit_keys_new());
        for (const Priority priority : {Priority::default_, Priority::high}) {
            const auto& pairs = priority == Priority::high ? high_ : default_;
            const Status status = pairs.apply([&](const char* key, const char* value) {
                return tripword_limit_keys_set(keys.get(), detail::raw(priority), key, value);
            });
            if (!status) return status.error();
        }
        return Result<Handle>(std::move(keys));
    }

    detail::Pairs default_, high_;
};

// How much of one resource is used, at one priority.
struct Usage {
    std::uint64_t in_use;
    std::optional<std::uint64_t> limit, remaining;
    std::uint64_t peak, overflows;
};

// One slot, given back when it is destroyed; or, if it is false, a rejection. It must not outlive
// the last copy of the Limits that gave it.
class [[nodiscard]] Slot : public detail::Answer {
public:
    // Holds nothing, until a slot is moved into it.
    Slot() noexcept : Answer(TRIPWORD_OK), raw_() {}
    Slot(Slot&& other) noexcept : Answer(other), raw_(other.raw_) { other.raw_.limits = nullptr; }
    ~Slot() { release(); }

    Slot& operator=(Slot&& other) noexcept {
        if (this != &other) {
            release();
            Answer::operator=(other);
            raw_ = std::exchange(other.raw_, {});
        }
        return *this;
    }

    // Whether a slot is held.
    explicit operator bool() const noexcept { return raw_.limits != nullptr; }

    void release() noexcept {
        if (*this) tripword_limits_release(raw_.limits, &raw_);
    }

private:
    friend class Limits;
    friend class Wait<Slot>;

    tripword_status poll(tripword_wait* wait, tripword_rejection* why) noexcept {
        return tripword_wait_poll_slot(wait, &raw_, why);
    }

    Slot(decltype(&tripword_limits_acquire) take, const tripword_limits* limits, Resource resource,
         const Attempt& attempt) {
        ask([&](tripword_rejection* why) {
            return take(limits, detail::raw(resource), attempt.c_attempt(), &raw_, why);
        });
    }

    tripword_slot raw_;
};

// Hard ceilings on requests, waiting callers, connections, pools and retries, for each priority.
// Use them alone, or give them to one or several breakers. Copies share the counts.
class Limits {
public:
    // `clock` times waiting callers out.
    static Result<Limits> create(const Text& called, const LimitKeys& keys = {},
                                 const std::optional<ManualClock>& clock = std::nullopt) {
        const auto raw = keys.to_c();
        if (!raw) return raw.error();
        const auto make = [&](const char* text, tripword_limits** out) {
            return tripword_limits_new(text, raw->get(), clock ? clock->c_handle() : nullptr, out);
        };
        return detail::fetch<tripword_limits>("name", called, make, adopt);
    }

    Limits(const Text& called, const LimitKeys& keys,
           const std::optional<ManualClock>& clock = std::nullopt)
        : Limits(create(called, keys, clock).value()) {}

    // Takes over a handle of the C API.
    static Limits adopt(tripword_limits* handle) { return Limits(handle); }
    const tripword_limits* c_handle() const noexcept { return handle_.get(); }

    std::string_view name() const noexcept {
        return detail::view(tripword_limits_name(c_handle()));
    }

    // For a request or connection slot the thread waits its turn, if max_pending_requests leaves it
    // a place.
    Slot acquire(Resource resource = Resource::request, const Attempt& attempt = {}) const& {
        return {tripword_limits_acquire, c_handle(), resource, attempt};
    }

    // Never waits.
    Slot try_acquire(Resource resource = Resource::request, const Attempt& attempt = {}) const& {
        return {tripword_limits_try_acquire, c_handle(), resource, attempt};
    }

    // acquire() for an event loop: see Wait.
    template <class Wake>
    Wait<Slot> acquire_async(Wake wake, Resource resource = Resource::request,
                             const Attempt& attempt = {}) const& {
        return {std::move(wake), tripword_limits_acquire_async, c_handle(), detail::raw(resource),
                attempt.c_attempt()};
    }

    // The slot would outlive its limits.
    template <class Wake>
    Wait<Slot> acquire_async(Wake, Resource = {}, const Attempt& = {}) const&& = delete;
    Slot acquire(Resource = {}, const Attempt& = {}) const&& = delete;
    Slot try_acquire(Resource = {}, const Attempt& = {}) const&& = delete;

    Usage usage(Resource resource, Priority priority = Priority::default_) const {
        tripword_usage raw;
        detail::expect(
            tripword_limits_usage(c_handle(), detail::raw(resource), detail::raw(priority), &raw));
        const auto count = detail::unless_none<std::uint64_t, std::int64_t>;
        return {raw.in_use, count(raw.limit), count(raw.remaining), raw.peak, raw.overflows};
    }

    // The value in effect for a key.
    Result<std::string> get(const Text& key, Priority priority = Priority::default_) const {
        const auto read = [&](const char* text, char** out) {
            return tripword_limits_get(c_handle(), detail::raw(priority), text, out);
        };
        return detail::fetch<char>("key", key, read, detail::take);
    }

    // Changes the keys that `changes` names, and keeps the others and every count.
    Status update(const LimitKeys& changes) const {
        return change(tripword_limits_update, changes);
    }

    // update(), but what `keys` does not name goes back to its default.
    Status replace(const LimitKeys& keys) const { return change(tripword_limits_replace, keys); }

private:
    explicit Limits(tripword_limits* handle) : handle_(handle, tripword_limits_free) {}

    Status change(decltype(&tripword_limits_update) apply, const LimitKeys& keys) const {
        const auto raw = keys.to_c();
        return raw ? detail::checked(apply(c_handle(), raw->get())) : raw.error();
    }

    std::shared_ptr<tripword_limits> handle_;
};

}  // namespace tripword

#endif
