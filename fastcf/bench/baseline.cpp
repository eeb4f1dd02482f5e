// UserCF in ordered maps on one thread: the design of the published baseline. A yardstick only.
//
// Usage: baseline TRAIN USER K N, where TRAIN holds a "user item" pair on each line.
// Prints a line of K neighbours for each user, in order of id, then a line of N items for USER.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <set>
#include <vector>

using Scores = std::map<int, double>;

// The best `count` ids. As in fastcf, scores are compared as floats and ties go to the lower id.
static std::vector<int> best(const Scores& scores, size_t count) {
    std::vector<std::pair<float, int>> ranked;
    for (const auto& [id, score] : scores) ranked.emplace_back(-float(score), id);
    count = std::min(count, ranked.size());
    std::partial_sort(ranked.begin(), ranked.begin() + count, ranked.end());
    std::vector<int> ids;
    for (size_t i = 0; i < count; ++i) ids.push_back(ranked[i].second);
    return ids;
}

static void print(const std::vector<int>& ids) {
    for (int id : ids) std::printf("%d ", id);
    std::printf("\n");
}

int main(int argc, char** argv) {
    if (argc != 5) return 2;
    const int target = std::atoi(argv[2]), k = std::atoi(argv[3]), n = std::atoi(argv[4]);

    std::map<int, std::set<int>> items_of, users_of;
    std::ifstream train(argv[1]);
    for (int user, item; train >> user >> item;) {
        items_of[user].insert(item);
        users_of[item].insert(user);
    }

    std::map<int, std::set<int>> related;
    std::map<int, std::map<int, int>> shared;
    for (const auto& [item, users] : users_of)
        for (int u : users)
            for (int v : users)
                if (u != v) {
                    related[u].insert(v);
                    ++shared[u][v];
                }

    std::map<int, Scores> similarity;
    for (const auto& [u, others] : related)
        for (int v : others)
            similarity[u][v] = shared[u][v] / (std::sqrt(items_of[u].size()) * std::sqrt(items_of[v].size()));
    for (const auto& [user, items] : items_of) print(best(similarity[user], k));

    Scores interest;
    for (int neighbour : best(similarity[target], k))
        for (int item : items_of[neighbour])
            if (!items_of[target].count(item)) interest[item] += float(similarity[target][neighbour]);
    print(best(interest, n));
}
