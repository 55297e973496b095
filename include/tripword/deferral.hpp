// Postponing durable work that a breaker rejected. Include <tripword.hpp>.
#ifndef TRIPWORD_DEFERRAL_HPP
#define TRIPWORD_DEFERRAL_HPP

#include "result.hpp"

namespace tripword {

// What a postponed job carries: since when it has been put off, until when, and why.
class Deferral {
public:
    // Puts a rejected job off until the later of `retry_at`, when its own retry policy would run
    // it, and the rejection's hint; but no later than `max_deferral` after it was first put off.
    // From that time on the error is TRIPWORD_DEFERRAL_EXHAUSTED. Both times default to the
    // present.
    static Result<Deferral> after(const std::optional<Deferral>& previous, const Rejection& why,
                                  Duration max_deferral,
                                  std::optional<Time> retry_at = std::nullopt,
                                  std::optional<Time> now = std::nullopt) {
        const auto ms = [](std::optional<Time> at) -> std::int64_t {
            return at ? at->time_since_epoch().count() : TRIPWORD_NONE;
        };
        const tripword_rejection rejection = why.c_rejection();
        Deferral next;
        const auto status = tripword_defer(previous ? previous->raw_.json : nullptr, &rejection,
                                           ms(retry_at), max_deferral.count(), ms(now), &next.raw_);
        if (status != TRIPWORD_OK) return detail::last_error(status);
        return next;
    }

    static Result<Deferral> from_json(const Text& json) {
        if (!json.is_whole()) return detail::holds_nul("json");
        Deferral read;
        const auto status = tripword_deferral_from_json(json.c_str(), &read.raw_);
        if (status != TRIPWORD_OK) return detail::last_error(status);
        return read;
    }

    // The form that a job carries, which is the same in every language.
    std::string to_json() const { return raw_.json; }

    Time due() const noexcept { return Time(Duration(raw_.due_ms)); }
    Time first_deferred() const noexcept { return Time(Duration(raw_.first_deferred_ms)); }
    Reason reason() const noexcept { return static_cast<Reason>(raw_.reason); }
    std::uint32_t count() const noexcept { return raw_.count; }

private:
    Deferral() = default;

    tripword_deferral raw_{};
};

}  // namespace tripword

#endif
