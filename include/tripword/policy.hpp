// What a breaker or a registry is made from. Include <tripword.hpp>.
#ifndef TRIPWORD_POLICY_HPP
#define TRIPWORD_POLICY_HPP

#include "limits.hpp"

namespace tripword {

// Policy keys and scope keys, and perhaps a clock and limits. A bad value is reported when the
// policy is used.
class Policy {
public:
    // Opens on this many failures in a row.
    Policy& consecutive_failures(Count value) { return put("consecutive_failures", value); }
    // Opens on this many failures in the window, whatever succeeded.
    Policy& failure_count(Count value) { return put("failure_count", value); }
    // Opens when this fraction of the window's calls failed, and it holds min_calls.
    Policy& failure_rate(Number value) { return put("failure_rate", value); }
    // The calls that failure_rate needs.
    Policy& min_calls(Count value) { return put("min_calls", value); }
    // A sliding time window.
    Policy& window(Span value) { return put("window", value); }
    // A window of the last calls, in place of a time window.
    Policy& window_calls(Count value) { return put("window_calls", value); }
    // A success that took this long counts as a failure.
    Policy& slow_call(Span value) { return put("slow_call", value); }
    // A call that takes this long counts as a failure: see Permit::time_left.
    Policy& call_timeout(Span value) { return put("call_timeout", value); }
    // How long the breaker stays open.
    Policy& cool_down(Span value) { return put("cool_down", value); }
    // Each failed round doubles the cool-down up to this.
    Policy& max_cool_down(Span value) { return put("max_cool_down", value); }
    // Up to this fraction is added to each cool-down.
    Policy& jitter(Number value) { return put("jitter", value); }
    // The longest Retry-After that is honoured.
    Policy& max_retry_after(Span value) { return put("max_retry_after", value); }
    // Probes in flight at once.
    Policy& probes(Count value) { return put("probes", value); }
    // Successful probes that close the breaker.
    Policy& close_after(Count value) { return put("close_after", value); }
    // How long a probe holds its slot.
    Policy& probe_lease(Span value) { return put("probe_lease", value); }
    // How long calls may be abandoned, with no success, before they count.
    Policy& stall_after(Span value) { return put("stall_after", value); }
    // Fleet scope: how old the state that admits a call may be.
    Policy& max_staleness(Span value) { return put("max_staleness", value); }
    // Fleet scope: how long a store that failed is left alone.
    Policy& store_retry_delay(Span value) { return put("store_retry_delay", value); }
    // Fleet scope: the longest wait for the store.
    Policy& store_timeout(Span value) { return put("store_timeout", value); }
    // Fleet scope: what the others call this replica.
    Policy& replica(std::string called) { return set("replica", std::move(called)); }
    // Fleet scope: "reject" calls while the store is down, or go on under the "local" breaker.
    Policy& on_store_outage(std::string way) { return set("on_store_outage", std::move(way)); }
    // Learns the streak, a ramp, a limit and a pace. It is on unless a trip rule is named.
    Policy& adaptive(bool on = true) { return set("adaptive", on ? "true" : "false"); }
    // Lets through, and tallies as rejected, what an open or half-open breaker would reject.
    Policy& dry_run(bool on = true) { return set("dry_run", on ? "true" : "false"); }

    // Shares the circuit with this machine's other processes, through a file in `directory`.
    Policy& host(std::string directory) {
        return set("scope", "host").set("store", std::move(directory));
    }

    // Shares the circuit with other replicas, through the store at `url`.
    Policy& fleet(std::string url) { return set("scope", "fleet").set("store", std::move(url)); }

    // Takes time from `manual`, not from the system.
    Policy& clock(ManualClock manual) { return clock_ = std::move(manual), *this; }

    // Has each call take a request slot from `shared`.
    Policy& limits(Limits shared) { return limits_ = std::move(shared), *this; }

    // Sets a key by name, to text such as "5", "60s" or "off".
    Policy& set(std::string key, std::string value) {
        return pairs_.add(std::move(key), std::move(value)), *this;
    }

private:
    friend class Breaker;
    friend class Pool;
    friend class Registry;
    using Handle = detail::Owned<tripword_policy, tripword_policy_free>;

    template <class Value>
    Policy& put(const char* key, Value value) {
        return set(key, detail::spell(value));
    }

    Result<Handle> to_c() const {
        Handle policy(tripword_policy_new());
        if (clock_) detail::expect(tripword_policy_set_clock(policy.get(), clock_->c_handle()));
        if (limits_) detail::expect(tripword_policy_set_limits(policy.get(), limits_->c_handle()));
        const Status status = pairs_.apply([&](const char* key, const char* value) {
            return tripword_policy_set(policy.get(), key, value);
        });
        if (!status) return status.error();
        return Result<Handle>(std::move(policy));
    }

    detail::Pairs pairs_;
    std::optional<ManualClock> clock_;
    std::optional<Limits> limits_;
};

}  // namespace tripword

#endif
