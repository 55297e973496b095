#include <tripword.hpp>

int main() {
    const tripword::Breaker supplier("supplier");
    int calls = 0;
    while (calls < 10 && supplier.call([](tripword::Permit& permit) { permit.failure(); })) calls++;
    std::printf("%s opened after %d calls\n", tripword_version(), calls);
}
