// Logs and metrics. Include <tripword.hpp>.
#ifndef TRIPWORD_MONITORING_HPP
#define TRIPWORD_MONITORING_HPP

#include "pool.hpp"
#include "registry.hpp"

namespace tripword {

// `warning`, the default, has every transition but the one to half-open, and `info` has them all.
enum class LogLevel : tripword_log_level {
    none = TRIPWORD_LOG_OFF,
    error = TRIPWORD_LOG_ERROR,
    warning = TRIPWORD_LOG_WARNING,
    info = TRIPWORD_LOG_INFO,
};

// Sets how much this process logs to standard error.
inline void set_log(LogLevel level) {
    detail::expect(tripword_set_log(detail::raw(level), nullptr, nullptr, nullptr));
}

// Sends the lines to `logger(LogLevel, const char*)` instead, perhaps on several threads at once.
template <class Logger>
void set_log(LogLevel level, Logger logger) {
    const auto forward = [](void* to, tripword_log_level of, const char* line) noexcept {
        detail::contain([&] { (*static_cast<Logger*>(to))(static_cast<LogLevel>(of), line); });
    };
    detail::expect(tripword_set_log(detail::raw(level), forward, new Logger(std::move(logger)),
                                    detail::destroy<Logger>));
}

// One reading of some breakers, registries and limits. Whatever is added twice is read once.
class Scrape {
public:
    Scrape& add(const Breaker& breaker) {
        return detail::expect(tripword_scrape_breaker(c_handle(), breaker.c_handle())), *this;
    }

    Scrape& add(const Registry& registry) {
        return detail::expect(tripword_scrape_registry(c_handle(), registry.c_handle())), *this;
    }

    Scrape& add(const Pool& pool) {
        return detail::expect(tripword_scrape_pool(c_handle(), pool.c_handle())), *this;
    }

    Scrape& add(const Limits& limits) {
        return detail::expect(tripword_scrape_limits(c_handle(), limits.c_handle())), *this;
    }

    // Every sample in Prometheus's text format. It leaves the scrape empty.
    std::string prometheus() {
        char* page = nullptr;
        detail::expect(tripword_scrape_prometheus(c_handle(), &page));
        return detail::take(page);
    }

    static const char* content_type() noexcept { return tripword_prometheus_content_type(); }

    // Calls `visit(const tripword_sample&)` with every sample, for a metrics library of your own.
    template <class Visit>
    void samples(Visit visit) {
        const auto forward = [](void* to, const tripword_sample* sample) noexcept {
            detail::contain([&] { (*static_cast<Visit*>(to))(*sample); });
        };
        detail::expect(tripword_scrape_samples(c_handle(), forward, &visit));
    }

    tripword_scrape* c_handle() noexcept { return handle_.get(); }

private:
    detail::Owned<tripword_scrape, tripword_scrape_free> handle_{tripword_scrape_new()};
};

}  // namespace tripword

#endif
