#include <algorithm>
#include <memory>
#include <random>
#include <tutti/core/lean_vector.hpp>
#include <vector>

#include "support/catch.hpp"

TEST_CASE("lean_vector does what std::vector does and destroys each element once") {
    std::mt19937 random(7);
    const auto counted = std::make_shared<int>();
    const auto pool = std::make_shared<std::vector<int>>(100);
    {
        tutti::detail::lean_vector<std::shared_ptr<int>> lean;
        std::vector<std::shared_ptr<int>> standard;
        for (int step = 0; step < 2000; ++step) {
            const std::size_t at = standard.empty() ? 0 : random() % standard.size();
            const auto action = random() % 20;
            if (action < 14 || standard.empty()) {
                standard.push_back(lean.push_back({counted, &(*pool)[random() % 100]}));
            } else if (action < 18) {
                CHECK(lean.erase(&lean[at]) == lean.begin() + at);
                standard.erase(standard.begin() + static_cast<std::ptrdiff_t>(at));
            } else if (action == 18) {
                lean.truncate(at);
                standard.resize(at);
            } else {
                const auto copy = lean;
                CHECK(copy == lean);
                lean = copy;
            }
            REQUIRE(std::ranges::equal(lean, standard));
            REQUIRE(counted.use_count() == 1 + (2 * std::ssize(standard)));
        }
    }
    CHECK(counted.use_count() == 1);
}
