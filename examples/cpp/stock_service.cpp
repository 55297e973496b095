// A service whose 8 threads look stock up with libcurl, through one breaker and one set of limits.
// Run it with `make example-cpp`.
#include <curl/curl.h>

#include <atomic>
#include <iostream>
#include <thread>
#include <tripword.hpp>
#include <vector>

#include "../c/http_supplier.h"

using namespace std::chrono_literals;

namespace {

struct Response {
    // 0 if no whole answer came.
    long status = 0;
    std::string body;
    std::optional<tripword::Duration> retry_after;
};

std::size_t append(char* data, std::size_t, std::size_t length, void* body) {
    static_cast<std::string*>(body)->append(data, length);
    return length;
}

Response get(const std::string& url, tripword::Duration timeout) {
    thread_local const std::unique_ptr<CURL, void (*)(CURL*)> curl(curl_easy_init(),
                                                                   curl_easy_cleanup);
    Response response;
    curl_easy_setopt(curl.get(), CURLOPT_URL, url.c_str());
    curl_easy_setopt(curl.get(), CURLOPT_PROXY, "");
    curl_easy_setopt(curl.get(), CURLOPT_NOSIGNAL, 1L);
    // To libcurl, 0 is no timeout at all.
    curl_easy_setopt(curl.get(), CURLOPT_TIMEOUT_MS,
                     std::max(1L, static_cast<long>(timeout.count())));
    curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, append);
    curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &response.body);
    if (curl_easy_perform(curl.get()) == CURLE_OK) {
        curl_off_t seconds = 0;
        curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &response.status);
        curl_easy_getinfo(curl.get(), CURLINFO_RETRY_AFTER, &seconds);
        if (seconds > 0) response.retry_after = std::chrono::seconds(seconds);
    }
    return response;
}

class StockService {
public:
    explicit StockService(std::string origin) : origin_(std::move(origin)) {}

    // The count in stock, or nothing if availability is unknown. The fallback confirms nothing.
    std::optional<int> stock(const std::string& sku) const {
        const Response response = supplier_.call_with(
            [&](tripword::Permit& permit) {
                return get(origin_ + "/stock/" + sku, *permit.time_left());
            },
            [](const Response& got) { return tripword::HttpAnswer(got.status, got.retry_after); },
            [](const tripword::Rejection&) { return Response(); });
        if (response.status == 200) return std::stoi(response.body);
        if (response.status == 404) return 0;
        return std::nullopt;
    }

    const tripword::Breaker& supplier() const { return supplier_; }

private:
    std::string origin_;
    tripword::Limits limits_{"supplier",
                             tripword::LimitKeys().max_requests(4).max_pending_requests(8)};
    tripword::Breaker supplier_{
        "supplier",
        tripword::Policy().consecutive_failures(5).cool_down(200ms).call_timeout(2s).limits(
            limits_)};
};

// Serves lookups on 8 threads: 100 each, and more until `done`.
template <class Done>
void serve(const char* phase, const StockService& service, Done done) {
    std::atomic<int> confirmed{0}, unknown{0};
    std::vector<std::thread> threads;
    while (threads.size() < 8) {
        threads.emplace_back([&] {
            for (int i = 0; i < 100 || !done(); i++) {
                ++(service.stock(i % 2 ? "kettle" : "unicorn") ? confirmed : unknown);
                std::this_thread::sleep_for(2ms);
            }
        });
    }
    for (std::thread& thread : threads) thread.join();
    std::cout << phase << ": " << confirmed << " confirmed, " << unknown << " unknown; it saw "
              << take_supplier_requests() << " requests" << std::endl;
}

}  // namespace

int main() {
    curl_global_init(CURL_GLOBAL_DEFAULT);
    tripword::set_log(tripword::LogLevel::info);
    const StockService service("http://127.0.0.1:" +
                               std::to_string(ntohs(start_supplier().sin_port)));
    const auto is_closed = [&] { return service.supplier().state() == tripword::State::closed; };

    serve("The supplier works", service, is_closed);
    set_supplier_health(OVERLOADED);
    serve("The supplier answers 503", service, [&] { return !is_closed(); });
    set_supplier_health(HEALTHY);
    serve("The supplier recovers", service, is_closed);

    std::cout << '\n' << tripword::Scrape().add(service.supplier()).prometheus();
}
